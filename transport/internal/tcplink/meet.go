package tcplink

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"
)

// Receive hands over the connection of each rank that calls on a listener with Reach. To stop it, end ctx
// and close the listener. Arrive may be called from several goroutines at once.
func (id *Identity) Receive(ctx context.Context, listener net.Listener, arrive func(peer int, conn net.Conn)) {
	var waiting lobby
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil { // out of descriptors, or closed
			pause(ctx, retryAfter)
			continue
		}
		waiting.enter(conn)
		go func() {
			peer, err := id.greet(ctx, conn)
			// The lobby may have closed it at the last moment. Its rank then calls again.
			if waiting.leave(conn); err == nil {
				_, err = conn.Write([]byte{welcome})
			}
			if err != nil {
				_ = conn.Close()
				return
			}
			arrive(peer, conn)
		}()
	}
}

// greet returns the rank that has proved itself on a connection, and has chosen it.
func (id *Identity) greet(ctx context.Context, conn net.Conn) (peer int, err error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	err = during(ctx, conn, func() (err error) {
		if peer, err = id.answer(conn); err != nil {
			return err
		}
		return expectByte(conn, chosen)
	})
	return peer, err
}

// Reach returns a connection to a peer that is in Receive. It tries the addresses side by side, each a little
// after the one before, and each once.
func (id *Identity) Reach(ctx context.Context, peer int, network string, addresses []string) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	proven, failures := make(chan net.Conn), make(chan error, len(addresses))
	for i, address := range addresses {
		go func() {
			pause(ctx, time.Duration(i)*headStart)
			conn, err := id.try(ctx, peer, network, address)
			if err != nil {
				failures <- err
				return
			}
			select {
			case proven <- conn:
			case <-ctx.Done():
				_ = conn.Close()
				failures <- ctx.Err()
			}
		}()
	}
	errs := []error{fmt.Errorf("rank %d cannot be reached", peer)}
	for range addresses {
		select {
		case err := <-failures:
			errs = append(errs, err)
		case conn := <-proven:
			err := during(ctx, conn, func() error {
				_, _ = conn.Write([]byte{chosen}) // if this fails, so will the read
				return expectByte(conn, welcome)
			})
			if err != nil {
				_ = conn.Close()
				return nil, err
			}
			return conn, nil
		}
	}
	return nil, errors.Join(errs...)
}

func (id *Identity) try(ctx context.Context, peer int, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	if err := during(ctx, conn, func() error { return id.call(conn, peer) }); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	return conn, nil
}

func expectByte(conn net.Conn, want byte) error {
	got, err := readByte(conn)
	if err == nil && got != want {
		return errStranger
	}
	return err
}

func pause(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
