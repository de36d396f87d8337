package comm_test

import (
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/shm"
)

// alloc returns a buffer that holds data.
func (r *rank) alloc(data []int64) *comm.Buffer[int64] {
	buffer, err := comm.Alloc[int64](r.Comm, len(data))
	r.must(err)
	copy(buffer.Data(), data)
	return buffer
}

func TestAnyPartOfABufferWorksAsASliceDoes(t *testing.T) {
	conform(t, 3, func(r *rank) {
		const skip, eager = 5, 6000 // an eager message of that length is large enough for a single copy
		from, into := r.alloc(pattern(r.Rank(), skip+long)), r.alloc(make([]int64, 1+long))
		for _, length := range []int{0, short, eager, long} {
			send, want := from.Data()[skip:][:length], pattern(r.previous(), skip+length)[skip:]
			for _, recv := range [][]int64{into.Data()[1:], make([]int64, long)} {
				status := r.got(comm.Sendrecv(r.ctx, r.Comm, send, r.next(), 0, recv, r.previous(), 0))
				same(r, recv[:status.Count], want, "a message of ", length)
			}
		}
		r.must(comm.Bcast(r.ctx, r.Comm, from.Data(), 1))
		same(r, from.Data(), pattern(1, skip+long), "the broadcast")
		r.must(comm.Allreduce(r.ctx, r.Comm, from.Data()[:long], into.Data()[:long], comm.Max))
		same(r, into.Data()[:long], pattern(1, long), "the maximum")
		r.must(errors.Join(from.Close(), into.Close()))
	})
}

func TestClosingABufferLeavesMessagesFromOthersIntact(t *testing.T) {
	conform(t, 2, func(r *rank) {
		from, other := r.alloc(pattern(r.Rank(), long)), r.alloc(pattern(0, short))
		sending := comm.Isend(r.Comm, from.Data(), r.next(), 0)
		r.must(other.Close())
		r.meet("closed")
		r.expect(pattern(r.previous(), long), r.previous(), 0)
		r.got(sending.Wait(r.ctx))
		r.must(from.Close())
	})
}

func TestAllocChecksItsArguments(t *testing.T) {
	runIn(t, []setting{{"shm", comm.DefaultRecvBudget}}, 1, func(r *rank) {
		for n, want := range map[int]string{-1: "the length -1 is negative", math.MaxInt / 4: "too many"} {
			err := errorOf(comm.Alloc[int64](r.Comm, n))
			r.check(err != nil && strings.Contains(err.Error(), want), "got %v; want %q", err, want)
		}
		_ = as[*comm.TypeError](r, errorOf(comm.Alloc[string](r.Comm, 1)))
		_ = as[*comm.TypeError](r, errorOf(comm.Alloc[struct{}](r.Comm, 0)))
		_ = as[*shm.HeadroomError](r, errorOf(comm.Alloc[byte](r.Comm, shm.MaxSize/4)))

		dup := r.made(r.Dup(r.ctx))
		for _, n := range []int{0, 1, 513} {
			buffer, err := comm.Alloc[int64](dup, n)
			r.must(err)
			data := buffer.Data()
			r.check(data != nil && cap(data) == n, "%d elements have the capacity %d", n, cap(data))
			same(r, data, make([]int64, n), "a new buffer")
			r.must(errors.Join(buffer.Close(), buffer.Close()))
			r.check(buffer.Data() == nil, "a closed buffer has data")
		}
		r.must(dup.Close())
		r.is(errorOf(comm.Alloc[int64](dup, 1)), comm.ErrClosed)
	})
}
