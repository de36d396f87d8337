package controller

import (
	"context"
	"fmt"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
)

// maxHandshakes is how many hosts are being reached at once.
const maxHandshakes = 32

// nodes are the nodes of a job, in the order of their ranks.
type nodes []*node

func (ns nodes) of(rank int) *node {
	return ns[sort.Search(len(ns), func(i int) bool { return rank < ns[i].First+ns[i].Count })]
}

func (ns nodes) broadcast(kind wire.Kind, value int) {
	for _, n := range ns {
		n.Send(wire.Frame{Kind: kind, Value: value})
	}
}

// flush waits until the frames that were sent have left this process, or for a second if a link is stuck.
func (ns nodes) flush() {
	isBusy := func(n *node) bool { return n.connected.Load() && n.outbox.isBusy() }
	for start := time.Now(); slices.ContainsFunc(ns, isBusy) && time.Since(start) < time.Second; {
		time.Sleep(time.Millisecond)
	}
}

func (ns nodes) reply(rank int, line string) {
	ns.of(rank).Send(wire.Frame{Kind: wire.Reply, Rank: rank, Data: []byte(line)})
}

// relay runs until every agent is gone and all output is written, then closes frames.
// Once reaching ends, hosts that have not answered are given up.
func (ns nodes) relay(reaching context.Context, ssh string, sinks *sinks, frames chan<- wire.Frame, faults chan<- *Failure) {
	var readers, writers sync.WaitGroup
	for _, s := range sinks.of {
		writers.Go(func() { s.write(sinks.report, faults) })
	}
	handshakes := make(chan struct{}, maxHandshakes)
	for _, n := range ns {
		handshakes <- struct{}{}
		readers.Go(func() {
			err := n.reach(reaching, ssh)
			<-handshakes
			if err != nil {
				faults <- &Failure{Status: 1, Message: fmt.Sprintf("cannot start %s on %s: %v", n.Ranks(), n.Host, err)}
			} else if err := n.serve(sinks, frames); err != nil {
				faults <- &Failure{Status: 1, Message: fmt.Sprintf("lost %s on %s: %v", n.Ranks(), n.Host, err), lost: n}
			}
		})
	}
	readers.Wait()
	for _, s := range sinks.of {
		close(s.queue)
	}
	writers.Wait()
	close(frames)
}

func (ns nodes) close() {
	var closing sync.WaitGroup
	for _, n := range ns {
		closing.Go(n.close)
	}
	closing.Wait()
}
