package comm_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
)

func TestADeathFailsExactlyTheOperationsThatNeedTheRank(t *testing.T) {
	const dead = 3
	conform(t, 4, func(r *rank) {
		if r.Rank() == dead {
			r.meet("posted")
			r.die()
		}
		next, previous, buf := (r.Rank()+1)%dead, (r.Rank()+dead-1)%dead, make([]int64, long)
		living := comm.Irecv(r.Comm, buf, previous, 0)
		sending := comm.Issend(r.Comm, pattern(0, long), dead, 0)
		reqs := []comm.Request{living, comm.Irecv(r.Comm, []int64{0}, dead, comm.AnyTag)}
		r.meet("posted")
		i, _, err := comm.WaitAny(r.ctx, reqs)
		r.check(i == 1, "WaitAny gave %d, %v", i, err)
		r.blames(err, dead)
		r.blames(errorOf(sending.Wait(r.ctx)), dead)
		r.blames(comm.Send(r.ctx, r.Comm, []int64{0}, dead, 0), dead)
		r.blames(errorOf(comm.Recv(r.ctx, r.Comm, []int64{0}, dead, 0)), dead)
		r.blames(errorOf(comm.Probe[int64](r.ctx, r.Comm, dead, 0)), dead)
		_, _, err = comm.Iprobe[int64](r.Comm, dead, 0)
		r.blames(err, dead)
		r.blames(errorOf(comm.Sendrecv(r.ctx, r.Comm, []int64{0}, dead, 0, []int64{0}, previous, 5)), dead)
		same(r, r.Failed(), []int{dead})
		r.must(r.ctx.Err())
		r.meet("failed", 0, 1, 2)
		r.send(pattern(1, long), next, 0)
		r.got(living.Wait(r.ctx))
		same(r, buf, pattern(1, long))
	})
}

func TestEveryRankLearnsOfDeathsInItsOwnNumbering(t *testing.T) {
	conform(t, 6, func(r *rank) {
		reversed, halves := r.made(r.Split(r.ctx, 0, -r.Rank())), r.made(r.Split(r.ctx, r.Rank()/3, 0))
		r.meet("split")
		if r.Rank() == 3 || r.Rank() == 4 {
			r.die()
		}
		r.awaitFailed(3, 4)
		same(r, reversed.Failed(), []int{1, 2})
		r.blames(comm.Send(r.ctx, reversed, []int{0}, 1, 0), 1)
		if r.Rank() < 3 {
			same(r, halves.Failed(), nil)
			r.works(halves)
		}
	})
}

func TestAnySourceReportsEachDeathOnceAndFailsWithNoSenderLeft(t *testing.T) {
	conform(t, 4, func(r *rank) {
		if r.Rank() > 0 {
			r.await("your turn", r.Rank())
			if r.Rank() == 3 {
				r.must(comm.Ssend(r.ctx, r.Comm, pattern(3, short), 0, 0))
				r.await("received")
			}
			r.die()
		}
		receive := func() error { return errorOf(comm.Recv(r.ctx, r.Comm, []int64{0}, comm.AnySource, comm.AnyTag)) }
		pending := comm.Irecv(r.Comm, []int64{0}, comm.AnySource, 0)
		r.post("your turn", 1)
		r.blames(errorOf(pending.Wait(r.ctx)), 1)
		r.post("your turn", 2)
		r.awaitFailed(1, 2)
		r.blames(receive(), 2)
		r.post("your turn", 3)
		r.expect(pattern(3, short), comm.AnySource, 0)
		r.post("received")
		r.blames(receive(), 3)
		for range 3 {
			_ = as[*comm.RankFailedError](r, receive())
		}
	})
}

func TestWhatArrivedBeforeADeathCanBeReceived(t *testing.T) {
	t.Parallel()
	runIn(t, settings(comm.DefaultRecvBudget), 2, func(r *rank) {
		if r.Rank() == 1 {
			r.send(pattern(1, short), 0, 0)
			r.must(comm.Ssend[int64](r.ctx, r.Comm, nil, 0, 1))
			r.await("arrived")
			r.die()
		}
		r.expect(nil, 1, 1)
		r.post("arrived")
		r.awaitFailed(1)
		r.expect(pattern(1, short), 1, 0)
	})
}

func TestACollectiveFailsWhereItNeedsADeadRank(t *testing.T) {
	for _, dead := range []int{0, 2} {
		t.Run(fmt.Sprint("dead=", dead), func(t *testing.T) {
			conform(t, 5, func(r *rank) {
				r.inEachCollective(func(c *comm.Comm, call collective) {
					if r.Rank() == dead {
						_ = r.world.Close()
						return
					}
					send, recv := make([]int64, 600*c.Size()), make([]int64, 600*c.Size())
					if err := call.run(r.ctx, c, send, recv); err != nil || call.flow.needs(r.Rank(), dead) {
						r.blames(err, dead)
					}
					clear(send)
					clear(recv)
					r.blames(c.Barrier(r.ctx), dead)
					r.blames(errorOf(c.Dup(r.ctx)), dead)
				})
				if r.Rank() == dead {
					r.die()
				}
			})
		})
	}
}

// members returns the ranks of c, numbered as in r's own communicator.
func (r *rank) members(c *comm.Comm) []int {
	ranks := make([]int, c.Size())
	for rank := range ranks {
		ranks[rank], _ = c.Translate(rank, r.Comm)
	}
	return ranks
}

func TestShrinkAgainAndAgain(t *testing.T) {
	conform(t, 5, func(r *rank) {
		alive, latest := []int{0, 1, 2, 3, 4}, r.Comm
		for round, victim := range []int{comm.Undefined, 0, 3, 1, 4} {
			r.meet(fmt.Sprint("round", round), alive...)
			if r.Rank() == victim {
				r.die()
			}
			alive = slices.DeleteFunc(alive, func(rank int) bool { return rank == victim })
			fromFirst := r.made(r.Shrink(r.ctx))
			latest = r.made(latest.Shrink(r.ctx))
			for _, c := range []*comm.Comm{fromFirst, latest} {
				same(r, r.members(c), alive)
				r.works(c)
			}
		}
	})
}

// The victims, which include the leader of the Shrink and its successor, die at various moments in a series of Shrinks.
func TestSurvivorsAgreeThoughRanksDieDuringShrink(t *testing.T) {
	t.Parallel()
	for trial, victims := range [][]int{{0}, {3}, {0, 5}, {1, 0}, {0, 1, 2, 3}} {
		runIn(t, settings(comm.DefaultRecvBudget, tinyBudget, 0), 6, func(r *rank) {
			turn := slices.Index(victims, r.Rank())
			for round := 0; ; round++ {
				if turn >= 0 && round == 1 {
					time.AfterFunc(time.Duration(37*trial+150*turn)*time.Microsecond, func() { _ = r.world.Close() })
				}
				c, err := r.Shrink(r.ctx)
				if err != nil && turn >= 0 {
					r.die()
				}
				members := r.members(r.made(c, err))
				if turn < 0 {
					first, _ := r.shared.LoadOrStore(round, members)
					same(r, members, first.([]int), "round ", round)
				}
				if c.Size() == r.Size()-len(victims) {
					r.works(c)
					return
				}
				r.must(c.Close())
			}
		})
	}
}

func TestSurvivorsAgreeWhereverTheLeaderOfAShrinkDies(t *testing.T) {
	const followers = 3
	t.Parallel()
	for sends := range 2 * followers {
		runIn(t, []setting{{"shm", 0}, {"tcp", tinyBudget}, {"shuffled", comm.DefaultRecvBudget}}, 1+followers, func(r *rank) {
			if r.Rank() == 0 {
				r.must(r.LeadShrinkPartly(r.ctx, sends))
				r.die()
			}
			c := r.made(r.Shrink(r.ctx))
			first, _ := r.shared.LoadOrStore("members", r.members(c))
			same(r, r.members(c), first.([]int), "after ", sends, " sends")
			c = r.made(c.Shrink(r.ctx))
			same(r, r.members(c), []int{1, 2, 3})
			r.works(c)
		})
	}
}

func TestShrinkFreesRanksThatWaitInACollective(t *testing.T) {
	conform(t, 4, func(r *rank) {
		switch r.Rank() {
		case 3:
			r.die()
		case 0:
			r.awaitFailed(3)
		default:
			r.blames(comm.Bcast(r.ctx, r.Comm, []int{0}, 0), 3)
		}
		r.works(r.made(r.Shrink(r.ctx)))
	})
}

func TestABusyRankIsNotDead(t *testing.T) {
	t.Parallel()
	runIn(t, settings(0), 3, func(r *rank) {
		if r.Rank() == 0 {
			// Rank 0 makes no call while it waits, so its transfer must progress in the background.
			sending := comm.Isend(r.Comm, pattern(0, long), 2, 0)
			r.await("received")
			r.got(sending.Wait(r.ctx))
		} else if r.Rank() == 2 {
			r.is(errorOf(comm.Recv(r.soon(600*time.Millisecond), r.Comm, []int{0}, 0, 1)), context.Canceled)
			r.expect(pattern(0, long), 0, 0)
			r.post("received")
		}
		r.works(r.Comm)
		same(r, r.Failed(), nil)
	})
}
