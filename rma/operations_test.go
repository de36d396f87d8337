package rma_test

import (
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/rma"
	"github.com/onecopy-hpc/onecopy/win"
)

func TestPutAndGetBetweenFences(t *testing.T) {
	inEverySetting(t, func(r *rank) {
		const longest = 100_003
		w, done := open[int64](r, longest+r.Rank())
		defer done()
		same(got(w.Len(3)), longest+3)
		must(w.Fence(r.ctx))
		for by := range ranks {
			for _, length := range []int{0, 1, 500, longest - 2} {
				src := sequence[int64](length, r.Rank()+by)
				must(w.Put(r.ctx, src, r.next(by), 2))
				clear(src)
				must(w.Fence(r.ctx))
				sameElements(w.Local()[2:][:length], sequence[int64](length, r.next(ranks-by)+by))
				must(w.Get(r.ctx, src, r.next(by), 2), w.Fence(r.ctx))
				sameElements(src, sequence[int64](length, r.Rank()+by))
			}
		}
		same(w.Local()[:2], []int64{0, 0})
		must(w.Put(r.ctx, []int64{1}, comm.ProcNull, 0), w.Free(r.ctx))
	})
}

func TestAPutMayOverlapItsSource(t *testing.T) {
	settings[0].run(t, func(r *rank) {
		const length = 10_000
		w, done := open[int](r, length+1)
		defer done()
		copy(w.Local(), sequence[int](length, 0))
		must(w.Fence(r.ctx), w.Put(r.ctx, w.Local()[:length], r.Rank(), 1))
		sameElements(w.Local()[1:], sequence[int](length, 0))
	})
}

func TestElementsLongerThanAMessage(t *testing.T) {
	inEverySetting(t, func(r *rank) {
		type page struct {
			Text [70_001]byte
			Mark uint16
		}
		w, done := open[page](r, 3)
		defer done()
		pages := []page{{Mark: 1}, {Mark: uint16(r.Rank())}}
		must(w.Fence(r.ctx), w.Put(r.ctx, pages, r.next(2), 1), w.Fence(r.ctx), w.Get(r.ctx, pages, r.next(2), 0), w.Fence(r.ctx))
		same([]uint16{pages[0].Mark, pages[1].Mark, w.Local()[2].Mark}, []uint16{0, 1, uint16(r.next(2))})
	})
}

func checkOperators[T comm.Reducible](r *rank, want map[comm.Op]T) {
	const many = 20_000
	w, done := open[T](r, many)
	defer done()
	must(w.Fence(r.ctx))
	for _, op := range []comm.Op{comm.Sum, comm.Prod, comm.Min, comm.Max, comm.Replace, comm.NoOp, comm.BitAnd, comm.BitXor, comm.LogicalOr} {
		result, applies := want[op]
		for _, length := range []int{1, 5, many} {
			src, old, after := slices.Repeat([]T{3}, length), make([]T, length), make([]T, length)
			must(rma.Accumulate(r.ctx, w, slices.Repeat([]T{6}, length), r.next(1), 0, comm.Replace))
			err := rma.GetAccumulate(r.ctx, w, src, old, r.next(1), 0, op)
			same(err == nil, applies)
			if applies {
				must(rma.RgetAccumulate(r.ctx, w, nil, after, r.next(1), 0, comm.NoOp).Wait(r.ctx))
				sameElements(old, slices.Repeat([]T{6}, length))
				sameElements(after, slices.Repeat([]T{result}, length))
			}
		}
		if applies {
			got(rma.FetchAndOp(r.ctx, w, 6, r.next(1), 7, comm.Replace))
			same(got(rma.FetchAndOp(r.ctx, w, 3, r.next(1), 7, op)), 6)
			same(got(rma.FetchAndOp(r.ctx, w, 0, r.next(1), 7, comm.NoOp)), result)
		}
	}
	must(w.Free(r.ctx))
}

func results[T comm.Number](integer bool) map[comm.Op]T {
	want := map[comm.Op]T{comm.Sum: 9, comm.Prod: 18, comm.Min: 3, comm.Max: 6, comm.Replace: 3, comm.NoOp: 6}
	if integer {
		want[comm.BitAnd], want[comm.BitXor], want[comm.LogicalOr] = 2, 5, 1
	}
	return want
}

func TestOperatorsApplyInOrder(t *testing.T) {
	type celsius float32
	inEverySetting(t, func(r *rank) {
		checkOperators(r, results[int8](true))
		checkOperators(r, results[uint16](true))
		checkOperators(r, results[int32](true))
		checkOperators(r, results[uint64](true))
		checkOperators(r, results[celsius](false))
		checkOperators(r, results[float64](false))
	})
}

func checkSwaps[T rma.Integer](r *rank, extreme T) {
	w, done := open[T](r, 3)
	defer done()
	must(w.Fence(r.ctx))
	same(got(rma.CompareAndSwap(r.ctx, w, 1, 5, r.next(1), 1)), 0)
	same(got(rma.CompareAndSwap(r.ctx, w, 0, extreme, r.next(1), 1)), 0)
	same(got(rma.FetchAndOp(r.ctx, w, 1, r.next(1), 1, comm.Sum)), extreme)
	must(w.Fence(r.ctx))
	same(w.Local(), []T{0, extreme + 1, 0})
}

func TestCompareAndSwapAndOverflow(t *testing.T) {
	inEverySetting(t, func(r *rank) {
		checkSwaps[uint8](r, math.MaxUint8)
		checkSwaps[int32](r, -7)
		checkSwaps[int32](r, math.MaxInt32)
		checkSwaps[uint64](r, math.MaxUint64)
	})
}

func TestSingleAndBulkUpdatesLoseNothing(t *testing.T) {
	inEverySetting(t, func(r *rank) {
		const length, rounds = 3000, 100
		w, done := open[float64](r, length)
		defer done()
		must(w.LockAll(r.ctx))
		ones := slices.Repeat([]float64{1}, length)
		var goroutines sync.WaitGroup
		errs := make([]error, 2)
		for i, count := range []int{1, length} {
			goroutines.Go(func() {
				for round := 0; round < rounds && errs[i] == nil; round++ {
					errs[i] = rma.Accumulate(r.ctx, w, ones[:count], 0, length-count, comm.Sum)
				}
			})
		}
		goroutines.Wait()
		must(append(errs, w.UnlockAll(r.ctx))...)
		r.barrier()
		if r.Rank() == 0 {
			same(w.Local()[length-2:], []float64{ranks * rounds, 2 * ranks * rounds})
		}
		must(w.Free(r.ctx))
	})
}

func TestManyRequestsOverlap(t *testing.T) {
	inEverySetting(t, func(r *rank) {
		const length = 600
		w, done := open[int32](r, length)
		defer done()
		copy(w.Local(), sequence[int32](length, 1000*r.Rank()))
		r.barrier()
		must(w.LockAll(r.ctx))
		for _, complete := range []func([]rma.Request) error{
			func(reqs []rma.Request) error { return rma.WaitAll(r.ctx, reqs) },
			func([]rma.Request) error { return w.FlushLocalAll(r.ctx) },
			func([]rma.Request) error { return w.Flush(r.ctx, r.next(2)) },
			func(reqs []rma.Request) error {
				for _, req := range reqs {
					for !got(req.Test()) {
					}
				}
				return nil
			},
		} {
			values, reqs := make([]int32, length), make([]rma.Request, length)
			for i := range reqs {
				reqs[i] = w.Rget(r.ctx, values[i:i+1], r.next(2), i)
			}
			must(complete(reqs))
			same(values, sequence[int32](length, 1000*r.next(2)))
			must(rma.WaitAll(r.ctx, reqs))
		}
		r.barrier()
		must(w.Rput(r.ctx, []int32{5}, r.next(2), 0).Wait(r.ctx), w.FlushAll(r.ctx))
		must(rma.Raccumulate(r.ctx, w, []int32{2}, r.next(2), 0, comm.Prod).Wait(r.ctx), w.UnlockAll(r.ctx))
		r.barrier()
		same(w.Local()[0], 10)
	})
}

func TestMisuseIsATypedErrorAtTheCaller(t *testing.T) {
	inEverySetting(t, func(r *rank) {
		w, done := open[int](r, 4)
		defer done()
		one, to := []int{1}, r.next(2)
		for _, err := range []error{
			w.Put(r.ctx, one, to, 0), w.Rget(r.ctx, one, to, 0).Wait(r.ctx), errorOf(rma.FetchAndOp(r.ctx, w, 1, to, 0, comm.Sum)),
			w.Flush(r.ctx, to), w.FlushAll(r.ctx), w.Unlock(r.ctx, to), w.UnlockAll(r.ctx), w.Complete(r.ctx), w.Wait(r.ctx),
		} {
			fails[*rma.EpochError](err)
		}
		must(w.Fence(r.ctx), w.Lock(r.ctx, rma.Shared, to))
		for _, err := range []error{w.Get(r.ctx, one, r.next(1), 0), w.Fence(r.ctx), w.Free(r.ctx), w.Start(r.ctx, one), w.UnlockAll(r.ctx)} {
			fails[*rma.EpochError](err)
		}
		for _, offset := range []int{-1, 4, math.MaxInt, math.MinInt} {
			fails[*rma.RangeError](w.Put(r.ctx, one, to, offset))
			fails[*rma.RangeError](errorOf(rma.CompareAndSwap(r.ctx, w, 0, 1, to, offset)))
		}
		for _, bad := range []int{-1, ranks, comm.AnySource} {
			fails[*rma.BadRankError](w.Get(r.ctx, one, bad, 0))
			fails[*rma.BadRankError](w.Lock(r.ctx, rma.Shared, bad))
			fails[*rma.BadRankError](w.Post([]int{bad}))
		}
		for _, op := range []comm.Op{{}, comm.NoOp, comm.NewOp(func(a, _ int) int { return a })} {
			same(rma.Accumulate(r.ctx, w, one, to, 0, op) != nil, true)
		}
		same(w.Lock(r.ctx, 0, to) != nil, true)
		must(w.Put(r.ctx, nil, to, 4), w.Unlock(r.ctx, to))
		r.barrier()
		same(w.Local(), make([]int, 4))
		must(w.Free(r.ctx), w.Close())
		for _, err := range []error{
			w.Put(r.ctx, one, to, 0), w.Lock(r.ctx, rma.Shared, to), w.Flush(r.ctx, to), w.Fence(r.ctx), w.Post(one), w.Free(r.ctx),
		} {
			is(err, rma.ErrClosed)
		}
		same(w.Local(), nil)
	})
}

func TestOneRanksBadWindowFailsAll(t *testing.T) {
	inEverySetting(t, func(r *rank) {
		_, err := rma.Allocate[int](r.ctx, r.Comm, 2-r.Rank())
		fails[*win.RankError](err)
		same(strings.Contains(err.Error(), "rank 3:"), true)
		fails[*win.RankError](errorOf(rma.Create(r.ctx, r.Comm, []string{"a"})))
		fails[*win.RankError](errorOf(rma.Over[int](r.ctx, r.Comm, nil)))
		if r.Rank() < 2 {
			fails[*win.RankError](errorOf(rma.Allocate[int64](r.ctx, r.Comm, 1)))
		} else {
			fails[*win.RankError](errorOf(rma.Allocate[float64](r.ctx, r.Comm, 1)))
		}
		w, done := open[int](r, r.Rank()%2)
		defer done()
		must(w.Free(r.ctx))
	})
}

func TestOffsetsPastFourGiB(t *testing.T) {
	for _, s := range settings[:2] {
		s.run(t, func(r *rank) {
			w := got(rma.Allocate[byte](r.ctx, r.Comm, 5<<30*(r.Rank()/3), rma.Lazy()))
			defer w.Close()
			must(w.Fence(r.ctx))
			if r.Rank() == 0 {
				must(w.Put(r.ctx, []byte{1}, 3, 1<<31), w.Put(r.ctx, []byte{2}, 3, 1<<32+8), w.Flush(r.ctx, 3))
				back := []byte{9, 9, 9}
				must(w.Get(r.ctx, back[:1], 3, 1<<31), w.Get(r.ctx, back[1:2], 3, 1<<32+8), w.Get(r.ctx, back[2:], 3, 8))
				same(back, []byte{1, 2, 0})
			}
			must(w.Free(r.ctx))
		})
	}
}
