package shmlink

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"testing"
)

// The messages carry, in the place of each sequence number, what the receiver will expect there on this lap or the next.
func TestASpilledPayloadIsNeverTakenForASlot(t *testing.T) {
	source := rand.NewChaCha8([32]byte{4})
	random := rand.New(source)
	nodes, sink := openNodes(t, 2)
	s := newSender(nodes[1])
	spills := 0
	for range 20 * len(s.slots) {
		s.start(source, random.IntN(maxSpilled+cacheLine))
		for at, slot := inlineSize, uint32(2); at+4 <= len(s.rest); at, slot = at+cacheLine, slot+1 {
			if laps := random.Uint32N(4); laps < 2 {
				binary.NativeEndian.PutUint32(s.rest[at:], s.written+slot+laps*uint32(len(s.slots)))
			}
		}
		copy(s.sent[len(s.sent)-len(s.rest):], s.rest)
		first := s.nextSlot()
		s.finish(nodes[0])
		if first.length&isSpilled != 0 {
			spills++
		}
		if read := nodes[0].reader(1).consumed; read != s.written {
			t.Fatalf("the receiver has read %d slots of %d", read, s.written)
		}
	}
	if !bytes.Equal(sink.received[1], s.sent) || spills < len(s.slots) {
		t.Errorf("%d bytes were sent, with %d payloads spilled, and %d others came", len(s.sent), spills, len(sink.received[1]))
	}
}

func TestSpillingLeavesALateReceiverRoomForManyMessages(t *testing.T) {
	source := rand.NewChaCha8([32]byte{5})
	nodes, _ := openNodes(t, 2)
	s := newSender(nodes[1])
	for sent := range len(s.slots) / 2 {
		s.start(source, maxSpilled)
		s.write()
		if !s.isDone() {
			t.Fatalf("a ring of %d slots is full after %d messages", len(s.slots), sent)
		}
	}
}
