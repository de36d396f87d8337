package rma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
	"github.com/onecopy-hpc/onecopy/internal/cpu/cputest"
	"github.com/onecopy-hpc/onecopy/internal/race"
)

// These tests set up by hand the states that a program passes through only for a moment.

// bulkLength is enough elements for an update to take the bulk lock.
const bulkLength = 9

// onTwoRanks runs test on two ranks that have a window, in which a fence has opened an epoch.
func onTwoRanks(t *testing.T, nodes int, test func(context.Context, *comm.Comm, *Window[int]) error) {
	t.Parallel()
	errs := commtest.Job{Ranks: 2, Nodes: nodes}.Errors(t.Context(), func(ctx context.Context, world *comm.Comm) error {
		w, err := Allocate[int](ctx, world, bulkLength)
		if err != nil {
			return err
		}
		if err := w.Fence(ctx); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		return errors.Join(test(ctx, world, w), w.Close())
	})
	for rank, err := range errs {
		if err != nil && !errors.Is(err, errKilled) {
			t.Errorf("rank %d: %v", rank, err)
		}
	}
}

var errKilled = errors.New("this rank dies on purpose")

// afterADeath has rank 1 call prepare and die, and then has rank 0 call check.
func afterADeath(t *testing.T, prepare, check func(context.Context, *Window[int]) error) {
	onTwoRanks(t, 1, func(ctx context.Context, world *comm.Comm, w *Window[int]) error {
		if world.Rank() == 1 {
			_, err := comm.Recv[byte](ctx, world, nil, 0, 0) // rank 0 has left the fence
			if err := errors.Join(err, prepare(ctx, w)); err != nil {
				return err
			}
			panic(errKilled)
		}
		if err := comm.Send[byte](ctx, world, nil, 1, 0); err != nil {
			return err
		}
		_, err := comm.Recv[byte](ctx, world, nil, 1, 0)
		if _, died := errors.AsType[*comm.RankFailedError](err); !died {
			return fmt.Errorf("the receive from the dead rank gave %w", err)
		}
		return check(ctx, w)
	})
}

func addInBulk(ctx context.Context, w *Window[int]) error {
	return Accumulate(ctx, w, make([]int, bulkLength), 0, 0, comm.Sum)
}

func TestALockSkipsARankThatDiedInTheQueue(t *testing.T) {
	enqueue := func(_ context.Context, w *Window[int]) error {
		control := w.targets[0].control
		control.slots[w.localRank].state.Store(slotRequested | slotExclusive | control.tickets.Add(1)<<ticketShift)
		return nil
	}
	afterADeath(t, enqueue, func(ctx context.Context, w *Window[int]) error { return w.Lock(ctx, Exclusive, 0) })
}

func TestABulkUpdateTakesOverFromADeadRank(t *testing.T) {
	afterADeath(t, func(ctx context.Context, w *Window[int]) error { return w.beginBulk(ctx, &w.targets[0]) }, addInBulk)
}

func TestABulkUpdateDoesNotWaitForADeadRanksAtomics(t *testing.T) {
	afterADeath(t, func(ctx context.Context, w *Window[int]) error { return w.beginAtomics(ctx, &w.targets[0]) }, addInBulk)
}

func TestABulkUpdateWaitsForALiveRanksAtomics(t *testing.T) {
	onTwoRanks(t, 1, func(ctx context.Context, world *comm.Comm, w *Window[int]) error {
		if err := errors.Join(w.beginAtomics(ctx, &w.targets[0]), world.Barrier(ctx)); err != nil {
			return err
		}
		if world.Rank() == 0 {
			w.targets[0].endAtomics() // rank 1 has not
			short, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
			defer cancel()
			if err := addInBulk(short, w); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("the bulk update gave %v", err)
			}
		}
		return world.Barrier(ctx)
	})
}

// Without the message a waiter would still get the lock, but only after rescanInterval.
func TestAnUnlockWakesItsSuccessor(t *testing.T) {
	onTwoRanks(t, 1, func(ctx context.Context, world *comm.Comm, w *Window[int]) error {
		if world.Rank() == 0 {
			return errors.Join(w.Lock(ctx, Exclusive, 0), world.Barrier(ctx), world.Barrier(ctx), w.Unlock(ctx, 0), world.Barrier(ctx))
		}
		err := world.Barrier(ctx)
		w.targets[0].control.slots[w.localRank].waitsFor.Store(1) // rank 0's slot
		err = errors.Join(err, world.Barrier(ctx))
		_, wakeErr := w.channel.Recv(ctx, bytesOf(nil), 0, tagWakeLocal)
		return errors.Join(err, wakeErr, world.Barrier(ctx))
	})
}

func TestTheTargetRefusesToWriteToATable(t *testing.T) {
	onTwoRanks(t, 2, func(ctx context.Context, world *comm.Comm, w *Window[int]) error {
		w.targets[w.rank].readOnly = true // the other rank does not know
		if err := world.Barrier(ctx); err != nil {
			return err
		}
		if err := errors.Join(w.Put(ctx, []int{1}, 1-w.rank, 0), w.FlushAll(ctx)); err == nil {
			t.Error("the Put succeeded")
		}
		return w.Fence(ctx)
	})
}

func TestAServerKeepsABoundedNumberOfReplies(t *testing.T) {
	onTwoRanks(t, 2, func(ctx context.Context, _ *comm.Comm, w *Window[int]) error {
		for range maxReplies + 1 {
			w.Rget(ctx, []int{0}, 1-w.rank, 0)
		}
		err := errors.Join(w.Fence(ctx), w.Free(ctx))
		if kept := len(w.server.replies); kept > maxReplies {
			t.Errorf("the server keeps %d replies", kept)
		}
		return err
	})
}

func TestAFreeLockNeedsNoGoroutineAtItsTarget(t *testing.T) {
	onTwoRanks(t, 2, func(ctx context.Context, _ *comm.Comm, w *Window[int]) error {
		other := 1 - w.rank
		for range 3 {
			err := errors.Join(w.Lock(ctx, Exclusive, other), w.Put(ctx, []int{1}, other, 0), w.Get(ctx, []int{0}, other, 0), w.Unlock(ctx, other))
			if err != nil {
				return err
			}
		}
		err := w.Free(ctx)
		if w.server.proxies[other].done != nil {
			t.Error("the lock's proxy has had a goroutine")
		}
		return err
	})
}

func TestABulkUpdateWaitsForTheAtomicsOfAShortOperation(t *testing.T) {
	onTwoRanks(t, 1, func(ctx context.Context, world *comm.Comm, w *Window[int]) error {
		if world.Rank() == 1 {
			target := w.tryBeginShortAtomics(0, 0, 1)
			err := errors.Join(world.Barrier(ctx), world.Barrier(ctx))
			w.endShortAtomics(target)
			return err
		}
		err := world.Barrier(ctx)
		short, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
		defer cancel()
		if err := addInBulk(short, w); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the bulk update gave %v", err)
		}
		return errors.Join(err, world.Barrier(ctx))
	})
}

// In each round a rank writes the round's number to the other, flushes, and reads what the other has written. Unless the
// flush is a memory barrier, both can read an earlier number. The first rounds pass before window.mu is biased.
func TestAFlushCompletesAPutBeforeTheNextGet(t *testing.T) {
	if race.Enabled {
		t.Skip("the test is a data race")
	}
	const rounds = 200000
	commtest.Run(t, 2, func(ctx context.Context, world *comm.Comm) error {
		w, err := Allocate[int](ctx, world, 1)
		if err != nil {
			return err
		}
		cputest.Bind(w.rank)
		err = errors.Join(w.LockAll(ctx), world.Barrier(ctx))
		seen, number := make([]int, rounds), []int{0}
		for round := 0; round < rounds && err == nil; round++ {
			number[0] = round
			err = cmp.Or(w.Put(ctx, number, 1-w.rank, 0), w.Flush(ctx, 1-w.rank), w.Get(ctx, seen[round:][:1], w.rank, 0))
			// A short wait for the other rank keeps the two in step.
			for polls := 0; polls < 50 && err == nil && (polls == 0 || number[0] < round); polls++ {
				err = w.Get(ctx, number, w.rank, 0)
			}
		}
		err = errors.Join(err, comm.Allreduce(ctx, world, seen, seen, comm.Max))
		for round, latest := range seen {
			if latest < round {
				return fmt.Errorf("in round %d, neither rank saw the other's Put", round)
			}
		}
		return errors.Join(err, w.UnlockAll(ctx), w.Free(ctx))
	})
}
