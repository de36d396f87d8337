package comm_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/strided"
	"github.com/onecopy-hpc/onecopy/internal/strided/stridedtest"
)

// secondColumn is a subarray of n elements that has a gap before each.
func secondColumn(n int) comm.Subarray {
	return comm.Subarray{Shape: []int{n, 2}, Start: []int{0, 1}, Size: []int{n, 1}}
}

// elementsOf is the naive form of packing.
func elementsOf[T any](data []T, part comm.Subarray) (elements []T) {
	for _, i := range stridedtest.Indices(strided.Subarray(part)) {
		elements = append(elements, data[i])
	}
	return elements
}

// expectSubarray receives a message, which must put want into the first elements of a subarray and change no others.
func expectSubarray[T comparable](r *rank, want []T, part comm.Subarray, src, tag int) comm.Status {
	data := make([]T, stridedtest.Product(part.Shape))
	wantData := slices.Clone(data)
	for i, index := range stridedtest.Indices(strided.Subarray(part))[:len(want)] {
		wantData[index] = want[i]
	}
	status := r.got(comm.RecvSubarray(r.ctx, r.Comm, data, part, src, tag))
	r.check(status.Count == len(want), "%v: got %d elements; want %d", part, status.Count, len(want))
	same(r, data, wantData, part)
	return status
}

func TestSubarraysAgreeWithANaiveLoop(t *testing.T) {
	// An element of 12 bytes lies across the ends of frames and fragments.
	type cell [3]float32
	conform(t, 2, func(r *rank) {
		random := rand.New(rand.NewPCG(uint64(len(r.links)), uint64(r.budget))) // the same on both ranks
		sizes := [][]int{{0, 3}, {1}, {2, 1}, {3, 2, 2}, {2, 2, 2, 2, 2, 3}, {300, 2}, {50, 70}, {10, 30, 80}}
		for tag, size := range slices.Concat(sizes, sizes[:7], sizes[:7]) {
			from := comm.Subarray(stridedtest.Around(random, size))
			size = slices.Clone(size)
			slices.Reverse(size)
			size[0] += random.IntN(2)
			to := comm.Subarray(stridedtest.Around(random, size))
			data := make([]cell, stridedtest.Product(from.Shape))
			for i := range data {
				data[i] = cell{float32(i + 1), -1, float32(tag)}
			}
			message := elementsOf(data, from)
			if r.Rank() == tag%2 {
				r.must(comm.SendSubarray(r.ctx, r.Comm, data, from, r.next(), tag))
				r.must(comm.SendSubarray(r.ctx, r.Comm, data, from, r.next(), tag))
				r.must(comm.Send(r.ctx, r.Comm, message, r.next(), tag))
				continue
			}
			probed := r.got(comm.Probe[cell](r.ctx, r.Comm, r.next(), tag))
			status := expectSubarray(r, message, to, comm.AnySource, comm.AnyTag)
			r.check(status == probed && status.Tag == tag, "probed %v, and received %v", probed, status)
			plain, _, err := comm.RecvNew[cell](r.ctx, r.Comm, r.next(), tag)
			r.must(err)
			same(r, plain, message, from)
			expectSubarray(r, message, to, r.next(), tag)
		}
	})
}

func TestSubarrayOfSeveralDataFrames(t *testing.T) {
	t.Parallel()
	part := comm.Subarray{Shape: []int{300, 1001}, Start: []int{1, 2}, Size: []int{299, 997}}
	data := pattern(0, 300*1001)
	message := elementsOf(data, part)
	runIn(t, []setting{{"shm", 0}, {"tcp", 0}}, 2, func(r *rank) {
		if r.Rank() == 0 {
			r.must(comm.SendSubarray(r.ctx, r.Comm, data, part, 1, 0))
			r.send(message, 1, 0)
		} else {
			r.expect(message, 0, 0)
			expectSubarray(r, message, part, 0, 0)
		}
	})
}

func TestSubarraysKeepTheirPlaceAmongOtherMessages(t *testing.T) {
	conform(t, 2, func(r *rank) {
		if r.Rank() == 0 {
			earlier := comm.Isend(r.Comm, pattern(1, long), 1, 0)
			r.must(comm.SendSubarray(r.ctx, r.Comm, pattern(2, 2*short), secondColumn(short), 1, 0))
			r.send(pattern(3, short), 1, 0)
			r.got(earlier.Wait(r.ctx))
			return
		}
		r.expect(pattern(1, long), 0, 0)
		r.expect(elementsOf(pattern(2, 2*short), secondColumn(short)), 0, 0)
		expectSubarray(r, pattern(3, short), secondColumn(long), 0, 0)
	})
}

func TestSubarrayToTheOwnRank(t *testing.T) {
	conform(t, 1, func(r *rank) {
		data, want := pattern(0, 2*long), elementsOf(pattern(0, 2*long), secondColumn(long))
		first := secondColumn(long)
		first.Start[1] = 0
		r.inGoroutines(2, func(i int) {
			if i == 0 {
				r.must(comm.SendSubarray(r.ctx, r.Comm, data, secondColumn(long), 0, 0))
			} else {
				r.got(comm.RecvSubarray(r.ctx, r.Comm, data, first, 0, 0))
			}
		})
		same(r, elementsOf(data, first), want, "the first column")
	})
}

func TestSubarrayThatDoesNotSuitItsMessage(t *testing.T) {
	conform(t, 2, func(r *rank) {
		for _, n := range []int{short, long} {
			data := make([]int64, 2*n)
			if r.Rank() == 0 {
				r.send(pattern(0, n+1), 1, 0) // the array would hold it, but the subarray does not
				r.must(comm.SendSubarray(r.ctx, r.Comm, make([]float64, 2*n), secondColumn(n), 1, 0))
				continue
			}
			truncated := as[*comm.TruncatedError](r, errorOf(comm.RecvSubarray(r.ctx, r.Comm, data, secondColumn(n), 0, 0)))
			r.check(truncated.Count == n+1 && truncated.Capacity == n, "got %v", truncated)
			_ = as[*comm.ElementTypeError](r, errorOf(comm.RecvSubarray(r.ctx, r.Comm, data, secondColumn(n), 0, 0)))
			same(r, data, make([]int64, 2*n), "the array after failed receives")
		}
	})
}

func TestSubarrayArguments(t *testing.T) {
	t.Parallel()
	setting{"shm", comm.DefaultRecvBudget}.run(t, 1, func(r *rank) {
		data, part := make([]int64, 2*short), secondColumn(short)
		for _, c := range []struct {
			part      comm.Subarray
			peer, tag int
			want      string
		}{
			{secondColumn(short + 1), comm.ProcNull, 0, "has 8 elements, but the slice has 6"},
			{comm.Subarray{}, 0, 0, "no dimensions"},
			{part, 1, 0, "there is no rank 1"},
			{part, 0, -1, "tag -1"},
		} {
			for _, err := range []error{
				comm.SendSubarray(r.ctx, r.Comm, data, c.part, c.peer, c.tag),
				errorOf(comm.RecvSubarray(r.ctx, r.Comm, data, c.part, c.peer, c.tag)),
			} {
				r.check(err != nil && strings.Contains(err.Error(), c.want), "got %v; want %q", err, c.want)
			}
		}
		_ = as[*comm.TypeError](r, comm.SendSubarray(r.ctx, r.Comm, make([]string, 2*short), part, 0, 0))
		_ = as[*comm.TypeError](r, errorOf(comm.RecvSubarray(r.ctx, r.Comm, make([]string, 2*short), part, 0, 0)))
		r.must(comm.SendSubarray(r.ctx, r.Comm, data, part, comm.ProcNull, 0))
		expectSubarray[int64](r, nil, part, comm.ProcNull, 0)
	})
}

func TestSubarrayCallsThatAreGivenUpHaveNoEffect(t *testing.T) {
	conform(t, 2, func(r *rank) {
		data, part := pattern(0, 2*long), secondColumn(long)
		if r.Rank() == 0 {
			r.is(comm.SendSubarray(r.soon(time.Millisecond), r.Comm, data, part, 1, 0), context.Canceled)
			r.meet("given up")
			r.send(pattern(1, short), 1, 1)
			return
		}
		r.is(errorOf(comm.RecvSubarray(r.soon(time.Millisecond), r.Comm, data, part, 0, 1)), context.Canceled)
		r.meet("given up")
		r.expect(pattern(1, short), 0, comm.AnyTag)
		same(r, data, pattern(0, 2*long), "the array")
	})
}

func TestSubarrayCallsFailWithTheirPeer(t *testing.T) {
	conform(t, 3, func(r *rank) {
		data := make([]int64, 2*long)
		switch r.Rank() {
		case 0:
			r.blames(comm.SendSubarray(r.ctx, r.Comm, data, secondColumn(long), 2, 0), 2)
		case 1:
			r.blames(errorOf(comm.RecvSubarray(r.ctx, r.Comm, data, secondColumn(long), 2, 0)), 2)
		default:
			r.got(comm.Probe[int64](r.ctx, r.Comm, 0, 0))
			r.die()
		}
	})
}
