package tcpconn

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"
)

// attemptDelay is how long Race waits for one address before it also tries the next.
const attemptDelay = 100 * time.Millisecond

// Race dials the addresses as Happy Eyeballs (RFC 8305) does: in order, each as soon as an earlier attempt has failed or
// attemptDelay has passed. It returns the first connection that dial makes, with its address, and closes any others.
// If every attempt fails, it returns all their errors. Dial runs in several goroutines at once, and must return when its context ends.
func Race[Address string | netip.AddrPort](ctx context.Context, addresses []Address,
	dial func(context.Context, Address) (net.Conn, error),
) (conn net.Conn, winner Address, err error) {
	if len(addresses) == 0 {
		return nil, winner, errors.New("its node has no network address")
	}
	type attempt struct {
		conn    net.Conn
		address Address
		err     error
	}
	ctx, cancel := context.WithCancel(ctx)
	results := make(chan attempt, len(addresses))
	var dialers sync.WaitGroup
	defer func() {
		cancel()
		dialers.Wait()
		close(results)
		for loser := range results {
			if loser.err == nil {
				_ = loser.conn.Close()
			}
		}
	}()
	var errs []error
	for next := 0; len(errs) < len(addresses); next++ {
		var delay <-chan time.Time
		if next < len(addresses) {
			address := addresses[next]
			dialers.Go(func() {
				conn, err := dial(ctx, address)
				results <- attempt{conn, address, err}
			})
			delay = time.After(attemptDelay)
		}
		select {
		case <-delay:
		case result := <-results:
			if result.err == nil {
				return result.conn, result.address, nil
			}
			errs = append(errs, result.err)
		}
	}
	return nil, winner, errors.Join(errs...)
}

// Request sends a request on an authenticated connection, and returns the acceptor's reply.
func Request(ctx context.Context, conn io.ReadWriteCloser, request byte) (reply byte, err error) {
	// The write cannot block, because the acceptor has read everything that was sent before.
	if _, err := conn.Write([]byte{request}); err != nil {
		return 0, err
	}
	return readByte(ctx, conn)
}
