package shmlink

import (
	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// sendBuffer is a rank's memory for buffered messages, which lies in its region of the segment. It is a circular buffer of blocks.
// A block holds one payload, which is exposed once for each receiver. It is free when all of them have fetched or discarded
// the payload, or have ended. A receiver that is slow only makes later messages take another way.
type sendBuffer struct {
	blocks queue[block]  // in use, the oldest first
	ids    queue[uint64] // of their exposures, in the same order
	lastID uint64
}

type block struct {
	start, end int // offsets in the buffer
	readers    int // the exposures that have not ended
}

// queue is a FIFO that reuses its memory.
type queue[T any] struct {
	items []T
	first int
}

func (q *queue[T]) isEmpty() bool { return q.first == len(q.items) }
func (q *queue[T]) front() *T     { return &q.items[q.first] }
func (q *queue[T]) back() *T      { return &q.items[len(q.items)-1] }
func (q *queue[T]) pop()          { q.first++ }

func (q *queue[T]) push(item T) {
	if q.first > len(q.items)/2 {
		q.items = q.items[:copy(q.items, q.items[q.first:])]
		q.first = 0
	}
	q.items = append(q.items, item)
}

// HasBufferRoom frees the blocks that have been read, and reports whether Buffer can take a payload for so many receivers.
func (n *Node) HasBufferRoom(length, receivers int) bool {
	b := &n.sendBuffer
	for !b.ids.isEmpty() && n.isOver(*b.ids.front()) {
		n.unexpose(*b.ids.front())
		b.ids.pop()
		b.blocks.front().readers--
		if b.blocks.front().readers == 0 {
			b.blocks.pop()
		}
	}
	// Half of the table is left for messages that are not buffered.
	return b.place(length) >= 0 && len(b.ids.items)-b.ids.first+receivers <= transfers/2
}

// isOver reports whether the receiver of a buffered message has no more use for the payload.
func (n *Node) isOver(id uint64) bool {
	state := n.transferOf(n.self, id).stateOf(id)
	return state != offered && state != copying || n.states.State(n.peers[n.exposures[id%transfers].to.to]) != failure.Alive
}

// place returns the offset at which a payload fits, or -1. An empty buffer starts again at 0,
// whose pages are likeliest to be in the cache.
func (b *sendBuffer) place(length int) int {
	if b.blocks.isEmpty() {
		return 0
	}
	oldest, next := b.blocks.front().start, b.blocks.back().end
	switch {
	case next > oldest && next+length <= sendBufferSize, next <= oldest && next+length <= oldest:
		return next
	case next > oldest && length <= oldest:
		return 0
	}
	return -1
}

// Buffer copies a payload, which is not empty, to the send buffer, and exposes the copy to local peers. HasBufferRoom must have
// reported true, and Connect must have been called for each peer. Buffer appends the id of each exposure to ids.
// It returns nil, and has no effect on the peers, if the table of transfers has too few free places.
func (n *Node) Buffer(payload []byte, peers []int, ids []uint64) []uint64 {
	b := &n.sendBuffer
	start := b.place(len(payload))
	data := n.segment[n.sendBufferAt(n.self)+start:][:len(payload)]
	cpu.Copy(data, payload)
	for tries := 0; len(ids) < len(peers) && tries < transfers; tries++ {
		b.lastID++
		exposed := n.writers[n.localOf[peers[len(ids)]]].expose(match.BufferedID|b.lastID, data)
		if exposed {
			ids = append(ids, match.BufferedID|b.lastID)
		}
	}
	if len(ids) < len(peers) {
		for _, id := range ids {
			n.unexpose(id)
		}
		return nil
	}
	for _, id := range ids {
		b.ids.push(id)
	}
	b.blocks.push(block{start: start, end: start + roundUp(len(payload), linePair), readers: len(ids)})
	return ids
}
