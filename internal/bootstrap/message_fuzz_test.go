package bootstrap

import (
	"bytes"
	"testing"
)

func FuzzReadMessage(f *testing.F) {
	f.Add(encodeMessage(kindValue, []byte("a value")))
	f.Add([]byte("V\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		if kind, body, err := readMessage(bytes.NewReader(stream)); err == nil && !bytes.HasPrefix(stream, encodeMessage(kind, body)) {
			t.Fatalf("%x reads as %c and %x", stream, kind, body)
		}
	})
}
