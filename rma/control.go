package rma

import (
	"context"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/private"
	"github.com/onecopy-hpc/onecopy/win"
)

// control is the shared memory through which a node's ranks, and the target's server for everybody else,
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
type control struct {
	tickets, guests, closing, bulk *atomic.Uint64
	seats                          []seat
	updaters                       []atomic.Uint64 // every spacing words
}

const (
	spacing   = 8 // words in a cache line
	seatsAt   = 2 * spacing
	seatWords = 2
)

// seatCount allows for every rank as a guest, since a neighbour that cannot map the part is one too.
func (w *window) seatCount() int { return len(w.neighbours) + len(w.targets) }

func (w *window) updatersAt() int { return roundUp(seatsAt+w.seatCount()*seatWords, spacing) }

// controlWords is the length of one control block.
func (w *window) controlWords() int {
	return roundUp(w.updatersAt()+len(w.neighbours)*spacing, partAlignment/8)
}

// controlBytes is the length of all the neighbours' control blocks. Most seats are never used, and take no memory.
func (w *window) controlBytes() int { return len(w.neighbours) * w.controlWords() * 8 }

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// allocateControls gives the control blocks a segment of their own. It is collective.
func (w *window) allocateControls(ctx context.Context, node *comm.Comm) error {
	shared, err := win.AllocateShared[byte](ctx, node, 0, win.Lazy(), private.WithTrailer[Option](w.controlBytes()))
	if err != nil {
		return err
	}
	w.owned = append(w.owned, shared)
	w.controls = private.Trailer(shared)
	return nil
}

// controlOf returns the control block of the neighbour with a seat.
func (w *window) controlOf(seat int) *control {
	block := elem.Slice[uint64](w.controls)[seat*w.controlWords():][:w.controlWords()]
	words := view[atomic.Uint64](block)
	return &control{
		tickets: &words[0], guests: &words[1], closing: &words[2], bulk: &words[spacing],
		seats:    seatsIn(block[seatsAt:][:w.seatCount()*seatWords]),
		updaters: words[w.updatersAt():],
	}
}
