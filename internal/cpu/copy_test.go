package cpu

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestCopyAgreesWithTheBuiltIn(t *testing.T) {
	const room = 10_000
	src := make([]byte, room)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	for range 200 {
		got, want := make([]byte, room), make([]byte, room)
		start, end, from := rand.IntN(64), 64+rand.IntN(room-64), rand.IntN(room+1)
		if Copy(got[start:end], src[from:]) != copy(want[start:end], src[from:]) || !bytes.Equal(got, want) {
			t.Fatalf("copying from offset %d to [%d:%d] gives another result", from, start, end)
		}
	}
}
