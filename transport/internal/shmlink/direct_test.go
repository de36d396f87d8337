package shmlink

import (
	"testing"
	"time"
)

func TestAReceiverWaitsForAWriterThatWasGivenUpButLives(t *testing.T) {
	segment := make([]byte, SegmentSize(2, 2))
	var nodes [2]*Node
	for self := range nodes {
		node, err := Open(Config{Segment: segment, Self: self, Peers: 2, Locals: []int{0, 1}})
		if err != nil {
			t.Fatal(err)
		}
		node.Announce(0)
		nodes[self] = node
	}
	defer nodes[0].Close()
	r := nodes[0].reader(1)
	r.cursor.half.Store(halfSenders)
	nodes[0].End(1, Failed)
	written := make(chan bool, 1)
	go func() { written <- r.senderWritesSecondHalf() }()
	select {
	case <-written:
		t.Fatal("the buffer was let go while its sender could still write to it")
	case <-time.After(200 * time.Millisecond):
	}
	if nodes[1].Close(); <-written {
		t.Error("a half that was never written counts as written")
	}
}
