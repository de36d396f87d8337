package rma

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/transport"
)

// These tests check what a target is left with when an origin abandons a call.

// rankBody is what one rank does with a window from Create, whose parts have room for a large Put.
type rankBody func(context.Context, *comm.Comm, *Window[int64]) error

// withCreatedWindow runs target on rank 0 and origin on rank 1.
func withCreatedWindow(t *testing.T, nodes int, budget int64, target, origin rankBody) {
	t.Parallel()
	job := commtest.Job{Ranks: 2, Nodes: nodes, Options: []comm.Option{comm.WithRecvBudget(budget)}}
	errs := job.Errors(t.Context(), func(ctx context.Context, world *comm.Comm) error {
		w, err := Create(ctx, world, make([]int64, minLargePut/8))
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		return errors.Join([]rankBody{target, origin}[world.Rank()](ctx, world, w), w.Close())
	})
	for rank, err := range errs {
		if err != nil && !errors.Is(err, errKilled) {
			t.Errorf("rank %d: %v", rank, err)
		}
	}
}

func TestAnOriginHoldsAFreeLockOnlyOnceLockHasReturned(t *testing.T) {
	// A Lock whose context ends may get no further than this, since Close cancels its callUnlock.
	beginLock := func(ctx context.Context, w *Window[int64]) error {
		h := header{Call: callLock, Lock: Exclusive, Reply: w.nextReplyTag(callLock)}
		return w.roundTrip(ctx, &w.targets[0], h, nil, elem.Bytes(make([]outcome, 1)))
	}
	lock := func(ctx context.Context, w *Window[int64]) error { return w.Lock(ctx, Exclusive, 0) }
	cases := map[string]struct {
		call        func(context.Context, *Window[int64]) error
		dies, holds bool
	}{
		"closes in Lock":    {call: beginLock},
		"dies in Lock":      {call: beginLock, dies: true},
		"closes after Lock": {call: lock, holds: true},
		"dies after Lock":   {call: lock, dies: true, holds: true},
	}
	t.Parallel()
	for name, c := range cases {
		target := func(ctx context.Context, _ *comm.Comm, w *Window[int64]) error {
			_, _ = w.channel.Recv(ctx, bytesOf(nil), 1, tagNever) // fails once the origin has gone
			err := lock(ctx, w)
			if _, failed := errors.AsType[*comm.RankFailedError](err); c.holds && !failed || !c.holds && err != nil {
				return errors.Join(errors.New("the next Lock ended wrongly"), err)
			}
			return nil
		}
		origin := func(ctx context.Context, _ *comm.Comm, w *Window[int64]) error {
			err := c.call(ctx, w)
			if err == nil && c.dies {
				panic(errKilled)
			}
			return err
		}
		for _, budget := range []int64{0, comm.DefaultRecvBudget} {
			t.Run(fmt.Sprint(name, "/", budget), func(t *testing.T) { withCreatedWindow(t, 2, budget, target, origin) })
		}
	}
}

func TestATargetOnTheSameNodeNeverReadsTheBufferOfAPut(t *testing.T) {
	free := func(ctx context.Context, _ *comm.Comm, w *Window[int64]) error { return w.Free(ctx) }
	withCreatedWindow(t, 1, comm.DefaultRecvBudget, free, func(ctx context.Context, _ *comm.Comm, w *Window[int64]) error {
		err := errors.Join(w.Lock(ctx, Exclusive, 0), w.Put(ctx, make([]int64, minLargePut/8), 0, 0))
		if w.targets[0].sent.Load() == 1 {
			t.Error("the Put was not sent in pieces")
		}
		return errors.Join(err, w.Unlock(ctx, 0), w.Free(ctx))
	})
}

func TestALargePutThatIsCutLeavesNoReceiveIntoTheWindow(t *testing.T) {
	stopped, cut := make(chan struct{}), make(chan struct{})
	target := func(ctx context.Context, world *comm.Comm, w *Window[int64]) error {
		resume, err := w.StallServer(ctx)
		err = errors.Join(err, world.Barrier(ctx), world.Barrier(ctx))
		w.group.RunAsHandler(func() { // stops the progress engine
			close(stopped)
			<-cut
		})
		err = errors.Join(err, world.Barrier(ctx))
		resume() // the server posts its receive after the data has been withdrawn
		return errors.Join(err, w.Free(ctx))
	}
	origin := func(ctx context.Context, world *comm.Comm, w *Window[int64]) error {
		err := errors.Join(world.Barrier(ctx), w.Lock(ctx, Exclusive, 0), Accumulate(ctx, w, []int64{0}, 0, 0, comm.Sum), world.Barrier(ctx))
		<-stopped
		putErr := context.DeadlineExceeded
		for errors.Is(putErr, context.DeadlineExceeded) && ctx.Err() == nil { // until one is sent in time
			short, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
			putErr = w.Put(short, make([]int64, minLargePut/8), 0, 0)
			cancel()
		}
		close(cut)
		if !errors.Is(putErr, comm.ErrCut) {
			t.Errorf("the Put gave %v", putErr)
		}
		tag, seen := tagReplies+int(w.replyCount.Load())+int(callPutLarge), []int64{0}
		err = errors.Join(err, world.Barrier(ctx), w.Flush(ctx, 0),
			w.channel.Send(ctx, bytesOf(elem.Bytes([]int64{1})), 0, tag, transport.Standard), w.Get(ctx, seen, 0, 0))
		if seen[0] != 0 {
			t.Error("a message with the tag of the Put has reached the window")
		}
		return errors.Join(err, w.Unlock(ctx, 0), w.Free(ctx))
	}
	withCreatedWindow(t, 2, comm.DefaultRecvBudget, target, origin)
}

func TestALargePutLeavesNothingToFlush(t *testing.T) {
	free := func(ctx context.Context, _ *comm.Comm, w *Window[int64]) error { return w.Free(ctx) }
	withCreatedWindow(t, 2, comm.DefaultRecvBudget, free, func(ctx context.Context, _ *comm.Comm, w *Window[int64]) error {
		err := errors.Join(w.Lock(ctx, Exclusive, 0), w.Put(ctx, make([]int64, minLargePut/8), 0, 0))
		if !w.targets[0].isIdle() {
			t.Error("a flush would take another round trip")
		}
		return errors.Join(err, w.Unlock(ctx, 0), w.Free(ctx))
	})
}
