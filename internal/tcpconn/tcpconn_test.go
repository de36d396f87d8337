package tcpconn

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"time"
)

// testTimeout ends a test that would otherwise hang.
const testTimeout = 30 * time.Second

func expectClosed(t *testing.T, conn net.Conn, what string) {
	t.Helper()
	_ = conn.SetReadDeadline(time.Now().Add(testTimeout))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("%s is not closed: %v", what, err)
	}
}

func TestRacePassesOverSilentAndFailingAddresses(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	late, lateRemote := net.Pipe()
	good, _ := net.Pipe()
	conn, winner, err := Race(ctx, []string{"late", "failing", "good"}, func(ctx context.Context, address string) (net.Conn, error) {
		switch address {
		case "late":
			<-ctx.Done()
			return late, nil
		case "failing":
			return nil, ErrWrongPeer
		}
		return good, nil
	})
	if conn != good || winner != "good" || err != nil {
		t.Fatalf("%q won: %v", winner, err)
	}
	expectClosed(t, lateRemote, "the connection that lost")
}

func TestRaceReportsEveryFailure(t *testing.T) {
	failures := map[string]error{"a": io.EOF, "b": ErrWrongPeer}
	dial := func(_ context.Context, address string) (net.Conn, error) { return nil, failures[address] }
	if _, _, err := Race(t.Context(), []string{"a", "b"}, dial); !errors.Is(err, io.EOF) || !errors.Is(err, ErrWrongPeer) {
		t.Errorf("got %v", err)
	}
	if _, _, err := Race(t.Context(), nil, dial); err == nil {
		t.Error("a race of no addresses succeeded")
	}
}

// serve runs Serve for rank 0, which replies to each request with the dialer's rank. It returns a function that connects to it.
func serve(t *testing.T) (dial func() net.Conn) {
	incoming, done := make(chan net.Conn), make(chan struct{})
	accept := func() (net.Conn, error) {
		select {
		case conn := <-incoming:
			return conn, nil
		case <-t.Context().Done():
			return nil, net.ErrClosed
		}
	}
	go func() {
		defer close(done)
		Serve(t.Context(), &Identity{Secret: []byte("secret"), Size: 4}, accept, func(conn net.Conn, peer int, _ byte) {
			_, _ = conn.Write([]byte{byte(peer)})
			_ = conn.Close()
		})
	}()
	t.Cleanup(func() { <-done })
	return func() net.Conn {
		near, far := net.Pipe()
		_ = near.SetDeadline(time.Now().Add(testTimeout))
		incoming <- far
		return near
	}
}

func TestServeClosesTheOldestUnauthenticatedConnection(t *testing.T) {
	dial := serve(t)
	oldest := dial()
	second := dial()
	for range MaxPendingAuth - 1 {
		dial()
	}
	expectClosed(t, oldest, "the oldest connection")
	id := Identity{Secret: []byte("secret"), Rank: 3, Size: 4}
	if err := id.Handshake(second, 0); err != nil {
		t.Fatalf("the second oldest connection: %v", err)
	}
	if reply, err := Request(t.Context(), second, RequestUse); reply != 3 || err != nil {
		t.Errorf("the request was handled as rank %d's: %v", reply, err)
	}
}

func TestServeHandlesNoRequestFromOutsideTheJob(t *testing.T) {
	dial := serve(t)
	for name, id := range map[string]Identity{
		"another secret":      {Secret: []byte("another"), Rank: 1, Size: 4},
		"a rank out of range": {Secret: []byte("secret"), Rank: 4, Size: 5},
	} {
		conn := dial()
		if id.Handshake(conn, 0) == nil {
			t.Errorf("%s passed the handshake", name)
		}
		if _, err := Request(t.Context(), conn, RequestUse); err == nil {
			t.Errorf("%s got a reply", name)
		}
	}
}
