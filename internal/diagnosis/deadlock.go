package diagnosis

import (
	"fmt"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport/status"
)

// graph says who waits for whom, among the ranks whose waits have settled.
type graph struct {
	run       *Run
	waitersOf map[int][]int // by peer, or status.Any
}

// awaited is the rank whose program must act to end a wait. It is unknown who holds a lock.
func awaited(w status.Wait) int {
	if w.Call == "Lock" {
		return status.Any
	}
	return w.Peer
}

func (run *Run) newGraph() graph {
	g := graph{run, map[int][]int{}}
	for _, number := range run.where((*Rank).isSettled) {
		for _, w := range run.byNumber[number].Waits {
			g.waitersOf[awaited(w)] = append(g.waitersOf[awaited(w)], number)
		}
	}
	return g
}

// heldUpBy returns the other ranks that wait for one of these by name, directly or not.
func (g graph) heldUpBy(ranks []int) []int {
	reached, queue := map[int]bool{}, slices.Clone(ranks)
	for _, number := range ranks {
		reached[number] = true
	}
	for i := 0; i < len(queue); i++ {
		for _, waiter := range g.waitersOf[queue[i]] {
			if !reached[waiter] {
				reached[waiter], queue = true, append(queue, waiter)
			}
		}
	}
	return queue[len(ranks):]
}

// isAnsweredInBackground reports a wait that the peer's program need do nothing to end.
func isAnsweredInBackground(w status.Wait) bool {
	return w.Call == "Get or Flush" || w.Call == "Complete"
}

// mayAct reports whether a rank could go on without the help of another that was observed.
func (g graph) mayAct(r *Rank) bool {
	return !r.isSettled() || r.Busy || r.WaitCount > len(r.Waits) || slices.ContainsFunc(r.Waits, func(w status.Wait) bool {
		return w.Why == status.InTransfer || isAnsweredInBackground(w) || w.Peer != status.Any && g.run.byNumber[w.Peer] == nil
	})
}

// deadlocked returns the ranks that nothing in sight can wake. One wait that may end is enough to clear a rank,
// since its waits may be those of several goroutines. Any rank that may act clears all waits for any source.
func (g graph) deadlocked() []int {
	free := g.run.where(g.mayAct)
	if g.run.Unseen != "" || slices.ContainsFunc(free, func(number int) bool { return g.run.byNumber[number].State != Gone }) {
		free = append(free, status.Any)
	}
	isFree := map[int]bool{}
	for _, number := range append(g.heldUpBy(free), free...) {
		isFree[number] = true
	}
	return g.run.where(func(r *Rank) bool { return !isFree[r.Number()] })
}

// step is a rank in a cycle, and its wait for the next.
type step struct {
	*Rank
	wait status.Wait
}

// cycle follows the waits from a deadlocked rank until they close. It is empty if they end in a wait for any rank.
func (run *Run) cycle() []step {
	var path []step
	place := map[int]int{}
	for r := run.byNumber[run.Deadlocked[0]]; ; {
		if at, visited := place[r.Number()]; visited {
			return path[at:]
		}
		i := slices.IndexFunc(r.Waits, func(w status.Wait) bool { return awaited(w) != status.Any })
		if i < 0 {
			return nil
		}
		place[r.Number()], path = len(path), append(path, step{r, r.Waits[i]})
		r = run.byNumber[r.Waits[i].Peer]
	}
}

func (run *Run) explainDeadlock() {
	if len(run.Deadlocked) == 0 {
		return
	}
	// A goroutine that sleeps, or a context that will end, cannot be seen.
	run.find("deadlock, unless a sleeping goroutine or a deadline ends it: %s",
		subject(Ranges(run.Deadlocked), "waits for what no other rank can give", "wait for each other"))
	cycle := run.cycle()
	var steps []string
	for _, s := range cycle {
		if len(steps) > 0 && isCollective(s.wait) && describe(s.wait) == describe(cycle[0].wait) {
			continue // how a collective passes its messages on is no help
		}
		steps = append(steps, fmt.Sprintf("rank %d is in %s", s.Number(), describe(s.wait)))
	}
	if len(steps) > 0 {
		run.find("the cycle: %s", abridged(steps, "; "))
		if remedy := remedy(cycle); remedy != "" {
			run.find("%s", remedy)
		}
	}
}

// remedy returns what would break a cycle, if that is clear.
func remedy(cycle []step) string {
	all := func(is func(status.Wait) bool) bool {
		return !slices.ContainsFunc(cycle, func(s step) bool { return !is(s.wait) })
	}
	switch {
	case all(isSend):
		return "each sends before it receives: use Sendrecv, or post an Irecv before the send"
	case all(isReceive):
		return "each receives before it sends: use Sendrecv, or let one of them send first"
	case all(isCollective):
		return "all ranks must call the same collectives in the same order"
	case all(func(w status.Wait) bool { return w.Call == "Start" }):
		return "each calls Start before Post: call Post first, since it does not wait"
	case all(func(w status.Wait) bool { return w.Call == "Wait" }):
		return "each calls Wait before Complete: call Complete first"
	}
	for _, s := range cycle {
		switch s.wait.Call {
		case "Start":
			return fmt.Sprintf("rank %d must first call Post on that window, with rank %d among the origins", s.wait.Peer, s.Number())
		case "Wait":
			return fmt.Sprintf("rank %d must first call Start and Complete on that window, with rank %d among the targets", s.wait.Peer, s.Number())
		}
	}
	for i, sender := range cycle {
		switch receiver := cycle[(i+1)%len(cycle)]; {
		case !isSend(sender.wait):
		case sender.wait.Why == status.NoCredit:
			return fmt.Sprintf("rank %d has used up its share of rank %d's budget of %s: receive the messages in the order sent, "+
				"send with Isend, or raise ONECOPY_RECV_BUDGET", sender.Number(), receiver.Number(), size.Format(receiver.Budget))
		case isReceive(receiver.wait) && receiver.wait.Peer == sender.Number():
			return fmt.Sprintf("rank %d's receive does not match rank %d's send: check the tag and the communicator, "+
				"or receive in the order sent", receiver.Number(), sender.Number())
		}
	}
	return ""
}
