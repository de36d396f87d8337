package rma

import (
	"context"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/win"
)

// control is the shared memory through which a node's ranks, and the target's server for everybody else,
// agree on one target's lock and atomics. In words of 8 bytes:
//
//	| tickets | guests | padding | bulk | padding | a seat for each neighbour, then for each guest | updaters |
//
//	word       written by                          means
//	tickets    whoever asks for the lock           the last ticket drawn
//	guests     the target's server                 seats given to ranks of other nodes
//	bulk       whoever updates without atomics     1 + that neighbour's seat, or 0
//	seat       its party; see there                a claim on the lock
//	updaters   each neighbour its own, far apart   how many of its goroutines are using CPU atomics
type control struct {
	tickets, guests, bulk *atomic.Uint64
	seats                 []seat
	updaters              []atomic.Uint64 // every spacing words
}

const (
	spacing   = 8 // words in a cache line
	seatsAt   = 2 * spacing
	seatWords = 2
)

func (w *window) mapControls(ctx context.Context, node *comm.Comm) (err error) {
	updatersAt := (seatsAt + len(w.targets)*seatWords + spacing - 1) / spacing * spacing
	length := updatersAt + len(w.neighbours)*spacing
	// Lazily, since most seats are never used.
	if w.blocks, err = win.AllocateShared[uint64](ctx, node, length, win.Lazy(), win.Align(partAlignment)); err != nil {
		return err
	}
	for seat, rank := range w.neighbours {
		part, err := w.blocks.Query(seat)
		if err != nil {
			return err
		}
		words := view[atomic.Uint64](part)
		w.targets[rank].control = &control{
			tickets: &words[0], guests: &words[1], bulk: &words[spacing],
			seats:    seatsIn(part[seatsAt:][:len(w.targets)*seatWords]),
			updaters: words[updatersAt:],
		}
		w.targets[rank].updating = &words[updatersAt+w.seat*spacing]
	}
	return nil
}
