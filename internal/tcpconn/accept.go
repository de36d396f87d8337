package tcpconn

import (
	"context"
	"io"
	"slices"
	"sync"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
)

// MaxPendingAuth bounds the descriptors that unauthenticated connections can hold in one call of Serve.
// A further connection closes the oldest. If the oldest was a peer's, that peer dials again.
const MaxPendingAuth = 256

// pendingAuth is the set of connections whose handshake has not finished. It is safe for concurrent use.
type pendingAuth struct {
	mu    sync.Mutex
	conns []io.Closer // oldest first
}

func (p *pendingAuth) add(conn io.Closer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.conns) == MaxPendingAuth {
		_ = p.conns[0].Close()
		p.conns = p.conns[1:]
	}
	p.conns = append(p.conns, conn)
}

func (p *pendingAuth) remove(conn io.Closer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns = slices.DeleteFunc(p.conns, func(other io.Closer) bool { return other == conn })
}

// Serve is the accept loop. It authenticates each connection in a goroutine of its own, reads the dialer's request, and
// calls handle there. From then on handle owns the connection, and writes the reply.
//
// To stop Serve, end ctx and then make accept fail. Serve returns when all its goroutines have.
func Serve[Conn io.ReadWriteCloser](ctx context.Context, id *Identity, accept func() (Conn, error), handle func(conn Conn, peer int, request byte)) {
	var pending pendingAuth
	var handlers sync.WaitGroup
	defer handlers.Wait()
	for {
		conn, err := accept()
		if err != nil && ctx.Err() != nil {
			return
		}
		if err != nil { // most likely the process is out of descriptors
			backoff.Pause(ctx, RetryInterval)
			continue
		}
		pending.add(conn)
		handlers.Go(func() {
			peer, request, err := id.awaitRequest(ctx, conn, &pending)
			if err != nil {
				_ = conn.Close()
				return
			}
			handle(conn, peer, request)
		})
	}
}

// awaitRequest authenticates an accepted connection, takes it out of pending, and reads the dialer's request.
func (id *Identity) awaitRequest(ctx context.Context, conn io.ReadWriteCloser, pending *pendingAuth) (peer int, request byte, err error) {
	limited, cancel := context.WithTimeout(ctx, HandshakeTimeout)
	defer cancel()
	err = WithContext(limited, conn, func() (err error) {
		peer, err = id.acceptHandshake(conn)
		return err
	})
	pending.remove(conn)
	if err == nil {
		request, err = readByte(ctx, conn)
	}
	return peer, request, err
}
