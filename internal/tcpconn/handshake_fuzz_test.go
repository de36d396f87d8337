package tcpconn

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"testing"
)

// A replayed handshake cannot succeed, because every handshake has a new nonce.
func FuzzHandshake(f *testing.F) {
	id := Identity{Version: 1, Secret: []byte("secret"), Rank: 0, Size: 2}
	theirs := hello{Magic: magic, Version: 1, From: 1}
	seed, _ := binary.Append(nil, binary.LittleEndian, theirs)
	f.Add(slices.Concat(seed, id.proof(dialerRole, theirs, id.hello(1))))
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		replay := func() io.ReadWriter {
			return struct {
				io.Reader
				io.Writer
			}{bytes.NewReader(stream), io.Discard}
		}
		if _, err := id.acceptHandshake(replay()); err == nil {
			t.Error("a dialer without the secret is let in")
		}
		if id.Handshake(replay(), 1) == nil {
			t.Error("an acceptor without the secret is believed")
		}
	})
}
