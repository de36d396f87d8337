package rma_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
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
