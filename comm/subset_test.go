package comm_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
)

// checkSubset checks that c has the listed ranks in their order and works, and closes it.
func (r *rank) checkSubset(c *comm.Comm, ranks []int) {
	defer c.Close()
	all := make([]int, c.Size())
	r.must(comm.Allgather(r.ctx, c, []int{r.Rank()}, all))
	same(r, all, ranks, "the members")
	r.check(ranks[c.Rank()] == r.Rank(), "the caller is rank %d of %v", c.Rank(), ranks)
}

// subset makes and checks the subset of the ranks, if the caller is among them.
func (r *rank) subset(ranks ...int) {
	if slices.Contains(ranks, r.Rank()) {
		r.checkSubset(r.made(r.Subset(r.ctx, ranks)), ranks)
	}
}

func TestSubsetsAreMadeAtOnceBesideMessagesAndCollectives(t *testing.T) {
	lists := [][]int{{3}, {1, 0}, {2, 4}, {4, 0, 2}, {1, 2, 3, 0}, {4, 2, 0, 1, 3}}
	conform(t, 5, func(r *rank) {
		var buf [1]int64
		wildcard := comm.Irecv(r.Comm, buf[:], comm.AnySource, comm.AnyTag)
		r.inGoroutines(len(lists)+1, func(i int) {
			if i == len(lists) {
				r.works(r.Comm)
				return
			}
			r.subset(lists[i]...)
			reversed := slices.Clone(lists[i])
			slices.Reverse(reversed)
			r.subset(reversed...)
		})
		r.send([]int64{7}, r.next(), 0)
		r.check(r.got(wildcard.Wait(r.ctx)).Source == r.previous() && buf[0] == 7, "a wildcard took a message of Subset")
	})
}

func TestSubsetsOfEverySize(t *testing.T) {
	t.Parallel()
	runIn(t, []setting{{"shm", comm.DefaultRecvBudget}}, 17, func(r *rank) {
		random := rand.New(rand.NewPCG(1, 2))
		for size := range r.Size() {
			r.subset(random.Perm(r.Size())[:size+1]...)
		}
	})
}

func TestSubsetRefusesABadList(t *testing.T) {
	t.Parallel()
	runIn(t, settings(0), 3, func(r *rank) {
		for want, ranks := range map[string][]int{
			"lacks the caller": {r.next()}, "only the members": nil, "has rank 1 more than once": {0, 1, 2, 1},
			"no rank 3: the ranks are 0 to 2": {0, 1, 2, 3}, "no rank -3": {comm.ProcNull, r.Rank()},
		} {
			err := errorOf(r.Subset(r.ctx, ranks))
			r.check(err != nil && strings.Contains(err.Error(), want), "%v gave %v; want %q", ranks, err, want)
		}
		r.is(errorOf(r.Subset(r.ctx, [][]int{{0, 1, 2}, {0, 1, 2}, {0, 2, 1}}[r.Rank()])), comm.ErrMismatch)
		r.subset(0, 1, 2)
		closed := r.made(r.Dup(r.ctx))
		r.must(closed.Close())
		r.is(errorOf(closed.Subset(r.ctx, []int{r.Rank()})), comm.ErrClosed)
	})
}

func TestTwoSubsetsOfOneSetOverlap(t *testing.T) {
	runIn(t, []setting{{"shm", 0}}, 2, func(r *rank) {
		if r.Rank() == 1 {
			r.await("refused")
			r.subset(0, 1)
			return
		}
		r.inGoroutines(2, func(int) {
			c, err := r.Subset(r.ctx, []int{0, 1})
			if err != nil {
				r.is(err, comm.ErrOverlap)
				r.post("refused")
				return
			}
			r.checkSubset(c, []int{0, 1})
		})
	})
}

func TestASubsetThatTimedOutHadNoEffect(t *testing.T) {
	conform(t, 4, func(r *rank) {
		// Rank 0 waits throughout. Ranks 1 and 2 give up different numbers of times, with another order. Rank 3 comes late.
		if r.Rank() != 0 {
			for range r.Rank() % 3 * 2 {
				r.is(errorOf(r.Subset(r.soon(time.Millisecond), []int{0, 1, 2, 3})), context.Canceled)
			}
			r.meet("given up", 1, 2, 3)
		}
		r.subset(3, 1, 0, 2)
		// What a member leaves behind does not keep it from finalizing.
		if r.Rank() == 0 {
			r.is(errorOf(r.Subset(r.soon(time.Millisecond), []int{0, 1, 2})), context.Canceled)
		}
		r.meet("end")
	})
}

// Contexts end at any step. If a call succeeded on only some members, they would wait in different subsets.
func TestASubsetSucceedsOnAllMembersOrOnNone(t *testing.T) {
	t.Parallel()
	runIn(t, []setting{{"shm", comm.DefaultRecvBudget}, {"mixed", 0}}, 3, func(r *rank) {
		random := rand.New(rand.NewPCG(uint64(r.Rank()), 0))
		for range 20 {
			var c *comm.Comm
			err := context.Canceled
			for limit := 10 * time.Microsecond; errors.Is(err, context.Canceled); limit *= 2 {
				r.must(r.ctx.Err())
				c, err = r.Subset(r.soon(time.Duration(random.Int64N(int64(limit)))), []int{2, 0, 1})
			}
			r.checkSubset(r.made(c, err), []int{2, 0, 1})
		}
	})
}

func TestSubsetNeedsOnlyItsMembersAlive(t *testing.T) {
	t.Parallel()
	runIn(t, settings(0), 5, func(r *rank) {
		if r.Rank() == 4 {
			r.die()
		}
		r.blames(errorOf(r.Subset(r.ctx, []int{0, 1, 2, 3, 4})), 4)
		r.subset(3, 2, 1, 0)
	})
}

func TestSubsetNoticesADeathWhileItWaitsForAnotherMember(t *testing.T) {
	t.Parallel()
	runIn(t, []setting{{"shm", comm.DefaultRecvBudget}}, 4, func(r *rank) {
		switch r.Rank() {
		case 0: // its first step is with ranks 1 and 3
			r.post("calling")
			r.blames(errorOf(r.Subset(r.ctx, []int{0, 1, 2, 3})), 2)
			r.post("noticed")
		case 2:
			r.await("calling")
			r.die()
		default:
			r.await("noticed")
		}
	})
}

func TestSubsetFailsOnAllMembersIfOneHasLeft(t *testing.T) {
	t.Parallel()
	runIn(t, settings(comm.DefaultRecvBudget), 4, func(r *rank) {
		parent := r.made(r.Dup(r.ctx))
		defer parent.Close()
		if r.Rank() == 1 {
			r.must(parent.Close())
		} else {
			err := errorOf(parent.Subset(r.ctx, []int{0, 1, 2, 3}))
			r.check(as[*comm.RankLeftError](r, err).Rank == 1, "got %v; want that rank 1 has left", err)
		}
		r.meet("end")
	})
}

// Ranks 3 and 1 form a pair, and the others do not take part.
func ExampleComm_Subset() {
	pair := []int{3, 1}
	errs := commtest.Job{Ranks: 4}.Errors(context.Background(), func(ctx context.Context, world *comm.Comm) error {
		if !slices.Contains(pair, world.Rank()) {
			return nil
		}
		c, err := world.Subset(ctx, pair)
		if err != nil {
			return err
		}
		defer c.Close()
		if c.Rank() == 0 {
			fmt.Printf("rank %d of the world is rank 0 of %d\n", world.Rank(), c.Size())
		}
		return c.Barrier(ctx)
	})
	fmt.Println(errors.Join(errs...))
	// Output:
	// rank 3 of the world is rank 0 of 2
	// <nil>
}
