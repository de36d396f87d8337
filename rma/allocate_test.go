package rma_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/rma"
	"github.com/onecopy-hpc/onecopy/win"
)

// windowDescriptors counts those of the whole process, so no other test may run beside its caller.
func (r *rank) windowDescriptors() (count int) {
	r.barrier()
	defer r.barrier()
	for _, path := range got(filepath.Glob("/proc/self/fd/*")) {
		if target, _ := os.Readlink(path); strings.Contains(target, "onecopy-window") {
			count++
		}
	}
	return count
}

func TestAWindowTakesAtMostOneDescriptor(t *testing.T) {
	settings[2].run(t, func(r *rank) {
		before := r.windowDescriptors()
		created := got(rma.Create(r.ctx, r.Comm, make([]int, 1)))
		same(r.windowDescriptors(), before)
		allocated := got(rma.Allocate[int](r.ctx, r.Comm, 1))
		same(r.windowDescriptors(), before+ranks)
		must(allocated.Free(r.ctx), created.Free(r.ctx))
		same(r.windowDescriptors(), before)
	})
}

func TestANamedWindowsFileHoldsOnlyElements(t *testing.T) {
	name := fmt.Sprint("onecopy-rma-test-", os.Getpid())
	settings[0].run(t, func(r *rank) {
		const length = 16 // so that the parts need no padding
		w := got(rma.Allocate[int64](r.ctx, r.Comm, length, win.ShmOpen(name)))
		defer w.Close()
		must(w.Lock(r.ctx, rma.Exclusive, 0), rma.Accumulate(r.ctx, w, []int64{1}, 0, 0, comm.Sum), w.Unlock(r.ctx, 0))
		r.barrier()
		want := make([]byte, ranks*length*8)
		want[0] = ranks
		same(got(os.ReadFile("/dev/shm/"+name)), want)
		must(w.Free(r.ctx))
	})
}

func TestElementsOfOneSizeMustHaveOneLayout(t *testing.T) {
	settings[1].run(t, func(r *rank) {
		if r.Rank() == 2 {
			fails[*win.RankError](errorOf(rma.Allocate[struct{ A, B float32 }](r.ctx, r.Comm, 1)))
		} else {
			fails[*win.RankError](errorOf(rma.Allocate[struct{ A, B int32 }](r.ctx, r.Comm, 1)))
		}
	})
}

func TestATableCanBeReadButNotWritten(t *testing.T) {
	settings[2].run(t, func(r *rank) {
		table := got(win.Load(r.ctx, r.Comm, func(_ context.Context, alloc win.Alloc[int]) error {
			data, err := alloc(2)
			copy(data, []int{4, 5})
			return err
		}))
		defer table.Close()
		w := got(rma.Create(r.ctx, r.Comm, table.Data()))
		defer w.Close()
		must(w.Fence(r.ctx))
		for target := range ranks {
			two := make([]int, 2)
			must(w.Get(r.ctx, two, target, 0))
			same(two, []int{4, 5})
			same(got(rma.FetchAndOp(r.ctx, w, 0, target, 1, comm.NoOp)), 5)
			for _, err := range []error{
				w.PutSubarray(r.ctx, two, comm.Subarray{}, target, 0, comm.Subarray{}),
				w.Put(r.ctx, two, target, 0), rma.Accumulate(r.ctx, w, two, target, 0, comm.Sum),
				errorOf(rma.FetchAndOp(r.ctx, w, 1, target, 0, comm.Sum)), errorOf(rma.CompareAndSwap(r.ctx, w, 4, 1, target, 0)),
			} {
				same(strings.Contains(fmt.Sprint(err), "is a table"), true)
			}
			is(w.Get(r.ctx, table.Data(), target, 0), mappings.ErrReadOnly)
			must(w.GetSubarray(r.ctx, two[:1], comm.Subarray{}, target, 1, comm.Subarray{}))
			same(two, []int{5, 5})
			is(w.GetSubarray(r.ctx, table.Data(), comm.Subarray{}, target, 0, comm.Subarray{}), mappings.ErrReadOnly)
			is(w.Rget(r.ctx, table.Data(), target, 0).Wait(r.ctx), mappings.ErrReadOnly)
			is(rma.GetAccumulate(r.ctx, w, two, table.Data(), target, 0, comm.Sum), mappings.ErrReadOnly)
		}
		must(w.Free(r.ctx))
	})
}

func TestAWindowOverAClosedSharedWindowIsClosed(t *testing.T) {
	settings[0].run(t, func(r *rank) {
		shared := got(win.AllocateShared[int](r.ctx, r.Comm, 1))
		w := got(rma.Over(r.ctx, r.Comm, shared))
		defer w.Close()
		must(w.Fence(r.ctx), shared.Close())
		is(w.Put(r.ctx, []int{1}, r.next(1), 0), rma.ErrClosed)
		r.barrier()
	})
}
