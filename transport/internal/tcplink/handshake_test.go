package tcplink

import (
	"errors"
	"net"
	"strings"
	"testing"
)

func shake(caller, callee Identity, peer int) (from int, callErr, answerErr error) {
	near, far := net.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer far.Close()
		from, answerErr = callee.answer(far)
	}()
	callErr = caller.call(near, peer)
	_ = near.Close()
	<-done
	return from, callErr, answerErr
}

func TestHandshake(t *testing.T) {
	caller := Identity{Version: 1, Secret: []byte("secret"), Rank: 2, Size: 4}
	callee := caller
	callee.Rank = 3
	if from, callErr, answerErr := shake(caller, callee, 3); callErr != nil || answerErr != nil || from != 2 {
		t.Fatalf("%v, %v, from rank %d", callErr, answerErr, from)
	}
	for want, change := range map[string]func(*Identity){
		"secret":             func(id *Identity) { id.Secret = []byte("another") },
		"protocol version 7": func(id *Identity) { id.Version = 7 },
		"something else":     func(id *Identity) { id.Rank = 1 },
	} {
		stranger := callee
		change(&stranger)
		_, callErr, answerErr := shake(caller, stranger, 3)
		if !errors.Is(callErr, errStranger) || !errors.Is(answerErr, errStranger) || !strings.Contains(callErr.Error(), want) {
			t.Errorf("got %v and %v; want both to refuse, with %q", callErr, answerErr, want)
		}
	}
}
