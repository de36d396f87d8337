package transport_test

import (
	"context"
	"fmt"
	"log"
	"sync"

	"github.com/onecopy-hpc/onecopy/transport"
)

// Two ranks, here goroutines of one process, pass a message.
func Example() {
	ctx := context.Background()
	open := func(rank int, exchange transport.Exchange) *transport.Endpoint {
		endpoint, err := transport.Open(ctx, transport.Config{Rank: rank, Size: 2, Exchange: exchange, RecvBudget: 1 << 20})
		if err != nil {
			log.Fatal(err)
		}
		return endpoint
	}
	exchanges := transport.InProcess(2)
	var sender sync.WaitGroup
	sender.Go(func() {
		endpoint := open(0, exchanges[0])
		defer endpoint.Close()
		message := transport.Buffer{Bytes: []byte("hello"), Elem: 1}
		if err := endpoint.World().Channel(0).Send(ctx, message, 1, 7, transport.Synchronous); err != nil {
			fmt.Println(err)
		}
	})

	endpoint := open(1, exchanges[1])
	defer endpoint.Close()
	room := make([]byte, 100)
	status, err := endpoint.World().Channel(0).Recv(ctx, transport.Buffer{Bytes: room, Elem: 1}, transport.AnySource, transport.AnyTag)
	sender.Wait()
	fmt.Println(string(room[:status.Count]), status.Source, status.Tag, err)
	// Output: hello 0 7 <nil>
}
