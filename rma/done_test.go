package rma_test

import "testing"

func TestDoneFollowsEveryPieceOfARequest(t *testing.T) {
	inEverySetting(t, func(r *rank) {
		const length = 300_000
		w, closeAll := open[int64](r, length)
		defer closeAll()
		copy(w.Local(), sequence[int64](length, r.Rank()))
		r.barrier()
		must(w.LockAll(r.ctx))
		into := make([]int64, length)
		request := w.Rget(r.ctx, into, r.next(2), 0)
		select {
		case <-request.Done():
		case <-r.ctx.Done():
		}
		must(request.Wait(r.cancelled()), w.UnlockAll(r.ctx))
		<-request.Done()
		sameElements(into, sequence[int64](length, r.next(2)))
		r.barrier()
	})
}
