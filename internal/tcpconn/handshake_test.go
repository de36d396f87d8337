package tcpconn

import (
	"errors"
	"net"
	"strings"
	"testing"
)

func runHandshake(dialer, acceptor Identity, peer int) (from int, dialErr, acceptErr error) {
	near, far := net.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer far.Close()
		from, acceptErr = acceptor.acceptHandshake(far)
	}()
	dialErr = dialer.Handshake(near, peer)
	_ = near.Close()
	<-done
	return from, dialErr, acceptErr
}

func TestHandshake(t *testing.T) {
	dialer := Identity{Version: 1, Secret: []byte("secret"), Rank: 2, Size: 4}
	acceptor := dialer
	acceptor.Rank = 3
	if from, dialErr, acceptErr := runHandshake(dialer, acceptor, 3); dialErr != nil || acceptErr != nil || from != 2 {
		t.Fatalf("%v, %v, from rank %d", dialErr, acceptErr, from)
	}
	for want, change := range map[string]func(*Identity){
		"secret":             func(id *Identity) { id.Secret = []byte("another") },
		"protocol version 7": func(id *Identity) { id.Version = 7 },
		"something else":     func(id *Identity) { id.Rank = 1 },
	} {
		other := acceptor
		change(&other)
		_, dialErr, acceptErr := runHandshake(dialer, other, 3)
		if !errors.Is(dialErr, ErrWrongPeer) || !errors.Is(acceptErr, ErrWrongPeer) || !strings.Contains(dialErr.Error(), want) {
			t.Errorf("got %v and %v; want both to refuse, with %q", dialErr, acceptErr, want)
		}
	}
}
