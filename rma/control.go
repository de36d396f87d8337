package rma

import (
	"context"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/winopt"
	"github.com/onecopy-hpc/onecopy/win"
)

// controlBlock is the shared memory through which a node's ranks, and the target's server for everybody else,
// agree on one target's lock and atomics. In words of 8 bytes:
//
//	| tickets | guests | closing | padding | bulk | padding | a seat for each neighbour, then for each guest | updaters |
//
//	word       written by                          means
//	tickets    whoever asks for the lock           the last ticket drawn
//	guests     the target's server                 seats given to ranks that lock through it
//	closing    the target                          it has called Close, and will end its own claims
//	bulk       whoever updates without atomics     1 + that neighbour's seat, or 0
//	seat       its party; see there                a claim on the lock
//	updaters   each neighbour its own, far apart   how many of its goroutines are using CPU atomics
type controlBlock struct {
	tickets, proxies, closing, bulkLock *atomic.Uint64
	slots                               []lockSlot
	updaters                            []atomic.Uint64 // every spacing words
}

const (
	cacheLineWords = 8 // words in a cache line
	slotsOffset    = 2 * cacheLineWords
	slotWords      = 2
)

// slotCount allows for every rank as a guest, since a neighbour that cannot map the part is one too.
func (w *window) slotCount() int { return len(w.localPeers) + len(w.targets) }

func (w *window) updatersOffset() int {
	return roundUp(slotsOffset+w.slotCount()*slotWords, cacheLineWords)
}

// controlWords is the length of one control block.
func (w *window) controlWords() int {
	return roundUp(w.updatersOffset()+len(w.localPeers)*cacheLineWords, partAlignment/8)
}

// controlBytes is the length of all the neighbours' control blocks. Most seats are never used, and take no memory.
func (w *window) controlBytes() int { return len(w.localPeers) * w.controlWords() * 8 }

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// allocateControls gives the control blocks a segment of their own. It is collective.
func (w *window) allocateControls(ctx context.Context, node *comm.Comm) error {
	shared, err := win.AllocateShared[byte](ctx, node, 0, win.Lazy(), winopt.WithTrailer(w.controlBytes(), &w.controls))
	if err != nil {
		return err
	}
	w.owned = append(w.owned, shared)
	return nil
}

// controlOf returns the control block of the neighbour with a seat.
func (w *window) controlOf(seat int) *controlBlock {
	block := elem.Slice[uint64](w.controls)[seat*w.controlWords():][:w.controlWords()]
	words := view[atomic.Uint64](block)
	return &controlBlock{
		tickets: &words[0], proxies: &words[1], closing: &words[2], bulkLock: &words[cacheLineWords],
		slots:    seatsIn(block[slotsOffset:][:w.slotCount()*slotWords]),
		updaters: words[w.updatersOffset():],
	}
}
