package comm_test

import (
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
)

func TestAMessageOfAnotherTypeOfEqualSizeIsAnError(t *testing.T) {
	type count int
	conform(t, 2, func(r *rank) {
		wantRefusal := func(err error) {
			got := *as[*comm.ElementTypeError](r, err)
			r.check(got == comm.ElementTypeError{Source: 1, Tag: 5, Sent: "int64", Expected: "float64"}, "got %+v", got)
		}
		for _, length := range []int{short, long} {
			if r.Rank() == 1 {
				r.await("posted", length)
				for range 4 {
					r.send(pattern(0, length), 0, 5)
				}
				continue
			}
			floats := make([]float64, length)
			posted := comm.Irecv(r.Comm, floats, 1, 5)
			r.post("posted", length)
			wantRefusal(errorOf(posted.Wait(r.ctx)))
			r.check(r.got(comm.Probe[float64](r.ctx, r.Comm, 1, 5)).Count == length, "a probe has another count")
			wantRefusal(errorOf(comm.Recv(r.ctx, r.Comm, floats, 1, 5)))
			_, _, err := comm.RecvNew[float64](r.ctx, r.Comm, 1, 5)
			wantRefusal(err)
			same(r, floats, make([]float64, length))

			counts := make([]count, length)
			r.got(comm.Recv(r.ctx, r.Comm, counts, 1, 5))
			r.check(int64(counts[1]) == pattern(0, 2)[1], "a named type got %d", counts[1])
		}
	})
}

// wantMismatches calls collectives in which rank 0 has another type of element than the rest.
func wantMismatches[T comm.Number](r *rank, length int) {
	one, all := make([]T, length), make([]T, length*r.Size())
	if err := comm.Bcast(r.ctx, r.Comm, one, 0); r.Rank() != 0 {
		r.is(err, comm.ErrMismatch)
	}
	if err := comm.Gather(r.ctx, r.Comm, one, all, 0); r.Rank() == 0 {
		r.is(err, comm.ErrMismatch)
	}
	r.is(comm.Allreduce(r.ctx, r.Comm, one, one, comm.Sum), comm.ErrMismatch)
	r.is(comm.Allgather(r.ctx, r.Comm, one, all), comm.ErrMismatch)
	r.is(comm.Alltoall(r.ctx, r.Comm, all, all), comm.ErrMismatch)
	r.works(r.Comm)
}

func TestCollectivesOfOtherTypesOfEqualSizeAreAnError(t *testing.T) {
	conform(t, 3, func(r *rank) {
		for _, length := range []int{short, long} {
			if r.Rank() == 0 {
				wantMismatches[int](r, length)
			} else {
				wantMismatches[float64](r, length)
			}
		}
	})
}
