package diagnosis

import (
	"fmt"
	"slices"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport/status"
)

// waitForGraph is the wait-for graph of the ranks whose waits have settled.
type waitForGraph struct {
	run       *Run
	waitersOf map[int][]int // by the awaited rank, or status.Any
}

// awaitedRank returns the rank whose program must act to end a wait. For a lock it returns status.Any, because the
// status page does not say who holds the lock.
func awaitedRank(w status.Wait) int {
	if kindOf(w) == lockCall {
		return status.Any
	}
	return w.Peer
}

func (run *Run) newGraph() waitForGraph {
	g := waitForGraph{run, map[int][]int{}}
	for _, number := range run.ranksWhere((*Rank).isSettled) {
		for _, w := range run.byNumber[number].Waits {
			g.waitersOf[awaitedRank(w)] = append(g.waitersOf[awaitedRank(w)], number)
		}
	}
	return g
}

// blockedBy returns the other ranks that wait for one of ranks, directly or through others (breadth-first search).
func (g waitForGraph) blockedBy(ranks []int) []int {
	reached, queue := map[int]bool{}, slices.Clone(ranks)
	for _, number := range ranks {
		reached[number] = true
	}
	for i := 0; i < len(queue); i++ {
		for _, waiter := range g.waitersOf[queue[i]] {
			if !reached[waiter] {
				reached[waiter] = true
				queue = append(queue, waiter)
			}
		}
	}
	return queue[len(ranks):]
}

// mayProceed reports whether a rank could continue without the help of any observed rank's program.
func (g waitForGraph) mayProceed(r *Rank) bool {
	return !r.isSettled() || r.Busy || r.WaitCount > len(r.Waits) || slices.ContainsFunc(r.Waits, func(w status.Wait) bool {
		answeredInBackground := kindOf(w) == flushCall || kindOf(w) == completeCall
		return w.Why == status.InTransfer || answeredInBackground || w.Peer != status.Any && g.run.byNumber[w.Peer] == nil
	})
}

// deadlocked returns the ranks that no observed rank can wake. It uses the OR model: one wait that may end clears a
// rank, because the rank's waits may belong to different goroutines. Any rank that may proceed clears all waits for
// any source.
func (g waitForGraph) deadlocked() []int {
	free := g.run.ranksWhere(g.mayProceed)
	if g.run.Unseen != "" || slices.ContainsFunc(free, func(number int) bool { return g.run.byNumber[number].State != Gone }) {
		free = append(free, status.Any)
	}
	isFree := map[int]bool{}
	for _, number := range append(g.blockedBy(free), free...) {
		isFree[number] = true
	}
	return g.run.ranksWhere(func(r *Rank) bool { return !isFree[r.Number()] })
}

// cycleEdge is a rank in a cycle of the wait-for graph, and its wait for the next rank.
type cycleEdge struct {
	*Rank
	wait status.Wait
}

// cycle follows the waits from the first deadlocked rank until it revisits a rank, and returns that cycle. It returns
// nil if the path ends in a wait for any rank.
func (run *Run) cycle() []cycleEdge {
	var path []cycleEdge
	place := map[int]int{}
	for r := run.byNumber[run.Deadlocked[0]]; ; {
		if at, visited := place[r.Number()]; visited {
			return path[at:]
		}
		i := slices.IndexFunc(r.Waits, func(w status.Wait) bool { return awaitedRank(w) != status.Any })
		if i < 0 {
			return nil
		}
		place[r.Number()] = len(path)
		path = append(path, cycleEdge{r, r.Waits[i]})
		r = run.byNumber[r.Waits[i].Peer]
	}
}

func (run *Run) explainDeadlock() {
	if len(run.Deadlocked) == 0 {
		return
	}
	// The finding is hedged, because a status page shows neither sleeping goroutines nor the deadlines of contexts.
	run.addFinding("deadlock, unless a sleeping goroutine or a deadline ends it: %s",
		subject(Ranges(run.Deadlocked), "waits for what no other rank can give", "wait for each other"))
	cycle := run.cycle()
	var steps []string
	for _, s := range cycle {
		if len(steps) > 0 && isCollective(s.wait) && describe(s.wait) == describe(cycle[0].wait) {
			continue // list a collective once: the user does not need the path of its messages
		}
		steps = append(steps, fmt.Sprintf("rank %d is in %s", s.Number(), describe(s.wait)))
	}
	if len(steps) > 0 {
		run.addFinding("the cycle: %s", joinAbridged(steps, "; "))
		if remedy := remedy(cycle); remedy != "" {
			run.addFinding("%s", remedy)
		}
	}
}

// remedies has the advice for a cycle in which all ranks are in the same kind of call.
var remedies = map[callKind]string{
	sendCall:       "each sends before it receives: use Sendrecv, or post an Irecv before the send",
	recvCall:       "each receives before it sends: use Sendrecv, or let one of them send first",
	collectiveCall: "all ranks must call the same collectives in the same order",
	subsetCall:     "all members must list the same ranks, and make the subsets that they share in the same order",
	startCall:      "each calls Start before Post: call Post first, since it does not wait",
	waitCall:       "each calls Wait before Complete: call Complete first",
}

// remedy returns advice on how to break a cycle, or "" if the cause is not clear. The cycle must not be empty.
func remedy(cycle []cycleEdge) string {
	kind := kindOf(cycle[0].wait)
	if !slices.ContainsFunc(cycle, func(s cycleEdge) bool { return kindOf(s.wait) != kind }) {
		if strings.HasSuffix(cycle[0].wait.Call, "Value") && kind != collectiveCall { // values have no Sendrecv or Irecv
			return "each makes the same call first: let one of them send first and the other receive, or call SendValue in a goroutine"
		}
		return remedies[kind]
	}
	for _, s := range cycle {
		switch kindOf(s.wait) {
		case startCall:
			return fmt.Sprintf("rank %d must first call Post on that window, with rank %d among the origins", s.wait.Peer, s.Number())
		case waitCall:
			return fmt.Sprintf("rank %d must first call Start and Complete on that window, with rank %d among the targets", s.wait.Peer, s.Number())
		}
	}
	for i, sender := range cycle {
		switch receiver := cycle[(i+1)%len(cycle)]; {
		case kindOf(sender.wait) != sendCall:
		case sender.wait.Why == status.NoCredit:
			return fmt.Sprintf("rank %d has used up its share of rank %d's budget of %s: receive the messages in the order sent, "+
				"send with Isend, or raise ONECOPY_RECV_BUDGET", sender.Number(), receiver.Number(), size.Format(receiver.Budget))
		case kindOf(receiver.wait) == recvCall && receiver.wait.Peer == sender.Number():
			return fmt.Sprintf("rank %d's receive does not match rank %d's send: check the tag and the communicator, "+
				"or receive in the order sent", receiver.Number(), sender.Number())
		}
	}
	return ""
}
