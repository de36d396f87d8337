package comm_test

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/comm"
)

type report struct {
	Name  string
	Data  []int64
	Extra map[string]any
}

// reportOf returns a value that tells its seed. With a length of 0, it fits in the first step of a collective.
func reportOf(seed, length int) report {
	return report{fmt.Sprint("report ", seed), pattern(seed, length), map[string]any{"seed": seed}}
}

// unsendable has the right type, so only its sender can tell that it cannot travel.
var unsendable = report{Extra: map[string]any{"done": make(chan int)}}

func (r *rank) equal(got, want any) {
	r.check(reflect.DeepEqual(got, want), "got %.200v; want %.200v", fmt.Sprint(got), fmt.Sprint(want))
}

func (r *rank) refusesUnsendable(err error) {
	r.equal(as[*comm.ValueError](r, err).Path, `Extra["done"]`)
}

func valueError[T any](ctx context.Context, r *rank, src, tag int) error {
	_, _, err := comm.RecvValue[T](ctx, r.Comm, src, tag)
	return err
}

func TestValuesKeepTheirPlaceAmongMessages(t *testing.T) {
	conform(t, 2, func(r *rank) {
		for tag, length := range []int{0, long} {
			if r.Rank() == 1 {
				r.refusesUnsendable(comm.SendValue(r.ctx, r.Comm, unsendable, 0, tag))
				r.is(comm.SendValue(r.soon(0), r.Comm, reportOf(9, length), 0, tag), context.Canceled)
				r.must(comm.SendValue(r.ctx, r.Comm, reportOf(1, length), 0, tag))
				r.send(pattern(2, short), 0, tag)
				continue
			}
			r.is(valueError[report](r.soon(0), r, 1, tag), context.Canceled)
			got, status, err := comm.RecvValue[report](r.ctx, r.Comm, comm.AnySource, comm.AnyTag)
			r.check(err == nil && status.Source == 1 && status.Tag == tag && status.Count > 8*length, "got %+v, %v", status, err)
			r.expect(pattern(2, short), 1, tag)
			r.equal(got, reportOf(1, length))
		}
		r.must(comm.SendValue(r.ctx, r.Comm, "nothing", comm.ProcNull, 0))
		r.must(valueError[string](r.ctx, r, comm.ProcNull, 0))
		_ = as[*comm.ValueError](r, valueError[func()](r.ctx, r, r.next(), 0))
	})
}

func TestAValueOfAnotherTypeIsAnError(t *testing.T) {
	conform(t, 2, func(r *rank) {
		if r.Rank() == 1 {
			for range 3 {
				r.must(comm.SendValue(r.ctx, r.Comm, reportOf(1, short), 0, 5))
			}
			r.send(pattern(1, short), 0, 5)
			r.must(comm.Send(r.ctx, r.Comm, []byte("text"), 0, 5))
			r.send(nil, 0, 5)
			r.must(comm.SendValue(r.ctx, r.Comm, "last", 0, 5))
			return
		}
		wantSent := func(sent string) {
			got := as[*comm.ValueTypeError](r, valueError[string](r.ctx, r, 1, 5))
			r.equal(*got, comm.ValueTypeError{Source: 1, Sent: sent, Expected: "string"})
		}
		wantSent("comm_test.report")
		for _, err := range []error{
			errorOf(comm.Recv(r.ctx, r.Comm, make([]byte, 999), 1, 5)), errorOf(comm.Recv(r.ctx, r.Comm, make([]int64, 999), 1, 5)),
		} {
			r.check(strings.Contains(as[*comm.ElementTypeError](r, err).Error(), "receive it with RecvValue"), "got %v", err)
		}
		wantSent("a slice of int64")
		wantSent("a slice of uint8")
		wantSent("an empty slice")
		r.must(valueError[string](r.ctx, r, 1, 5))
	})
}

func TestCollectivesOnValues(t *testing.T) {
	program := func(r *rank) {
		for _, longest := range []int{0, 100, long / 3} {
			want := make([]report, r.Size())
			for rank := range want {
				want[rank] = reportOf(rank, (rank+1)%2*longest)
			}
			own, root := want[r.Rank()], (r.Size()-1)/2*2
			got, err := comm.BcastValue(r.ctx, r.Comm, own, root)
			r.must(err)
			r.equal(got, want[root])
			all, err := comm.AllgatherValues(r.ctx, r.Comm, own)
			r.must(err)
			r.equal(all, want)
			all, err = comm.GatherValues(r.ctx, r.Comm, own, root)
			r.must(err)
			if r.Rank() != root {
				want = nil
			}
			r.equal(all, want)
		}
	}
	conform(t, 4, program)
	runIn(t, settings(0)[:1], 1, program)
}

func TestEveryRankLearnsOfAValueThatCannotTravel(t *testing.T) {
	conform(t, 3, func(r *rank) {
		own := reportOf(r.Rank(), 100)
		if r.Rank() == 1 {
			own = unsendable
		}
		for _, err := range []error{
			errorOf(comm.BcastValue(r.ctx, r.Comm, own, 1)),
			errorOf(comm.GatherValues(r.ctx, r.Comm, own, 0)),
			errorOf(comm.AllgatherValues(r.ctx, r.Comm, own)),
		} {
			r.refusesUnsendable(err)
			r.check(strings.Contains(err.Error(), "rank 1: "), "got %v", err)
		}
		r.must(errorOf(comm.BcastValue(r.ctx, r.Comm, own, 0))) // only the root's value counts
		r.works(r.Comm)
	})
}

func TestCollectivesOnValuesThatDisagree(t *testing.T) {
	conform(t, 3, func(r *rank) {
		own := reportOf(r.Rank(), 100)
		if r.Rank() == 1 {
			_ = as[*comm.ValueTypeError](r, errorOf(comm.BcastValue(r.ctx, r.Comm, &own, 0)))
			_ = as[*comm.ValueTypeError](r, errorOf(comm.GatherValues(r.ctx, r.Comm, &own, 0)))
		} else {
			r.must(errorOf(comm.BcastValue(r.ctx, r.Comm, own, 0)))
			_ = as[*comm.ValueTypeError](r, errorOf(comm.GatherValues(r.ctx, r.Comm, own, 0)))
		}
		r.is(errorOf(comm.GatherValues(r.ctx, r.Comm, own, 2*r.Rank())), comm.ErrMismatch)
		for _, err := range []error{errorOf(comm.GatherValues(r.ctx, r.Comm, own, -1)), errorOf(comm.BcastValue(r.ctx, r.Comm, own, 3))} {
			r.check(err != nil && strings.Contains(err.Error(), "to be the root"), "got %v", err)
		}
		r.works(r.Comm)
	})
}

func TestValuesFromADeadRank(t *testing.T) {
	t.Parallel()
	runIn(t, settings(0), 2, func(r *rank) {
		if r.Rank() == 1 {
			r.die()
		}
		r.blames(valueError[report](r.ctx, r, 1, 0), 1)
		r.blames(errorOf(comm.AllgatherValues(r.ctx, r.Comm, "alive")), 1)
	})
}

func TestADamagedOrHugeValueIsAnError(t *testing.T) {
	t.Parallel()
	runIn(t, settings(0)[:2], 2, func(r *rank) {
		if r.Rank() == 1 {
			huge, err := unix.Mmap(-1, 0, 1<<30+1, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANON)
			r.must(err)
			r.must(r.SendAsValue(r.ctx, huge, 0, 0))
			r.must(unix.Munmap(huge))
			r.must(r.SendAsValue(r.ctx, []byte("damage"), 0, 0))
			return
		}
		for _, reason := range []string{"the limit is 1 GiB", "damaged"} {
			err := valueError[report](r.ctx, r, 1, 0)
			r.check(strings.Contains(as[*comm.ValueError](r, err).Reason, reason), "got %v", err)
		}
	})
}
