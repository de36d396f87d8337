package controller

import (
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/pmi"
)

// peerError is a rank's report that an operation has failed because of a peer.
type peerError struct {
	pmi.PeerError
	at time.Time
}

// recordPeerError stores a rank's report, and drops its reports that are too old to explain a failure.
func (c *causeFinder) recordPeerError(rank int, e pmi.PeerError, now time.Time) {
	kept := c.peerErrors[rank]
	if len(c.candidates) == 0 {
		kept = slices.DeleteFunc(kept, func(old peerError) bool { return c.isStale(old, now) })
	}
	c.peerErrors[rank] = append(kept, peerError{e, now})
}

// isStale reports whether an error happened so long before the time failing that the rank evidently survived it.
func (c *causeFinder) isStale(e peerError, failing time.Time) bool {
	return failing.Sub(e.at) > max(c.exitTimeout, hangUpTimeout)
}

// deadline returns the time until which the peer of an error may show a failure of its own. A peer that has closed a
// communicator may still be cleaning up, so it gets the exit timeout. The exit of a dead peer is reported soon, unless
// the peer is only stopped or unreachable, so it gets less.
func (c *causeFinder) deadline(e peerError) time.Time {
	if e.Dead {
		return c.candidates[0].since.Add(hangUpTimeout)
	}
	return c.candidates[0].since.Add(c.exitTimeout)
}

// mayExplain reports whether an error is recent, and its peer has failed or still may.
func (c *causeFinder) mayExplain(e peerError, now time.Time) bool {
	mayFail := !c.exited[e.Peer] && now.Before(c.deadline(e))
	return !c.isStale(e, c.candidates[0].since) && (c.failing[e.Peer] != nil || mayFail)
}

// explanation returns the first of a rank's reports that may explain its failure.
func (c *causeFinder) explanation(rank int, now time.Time) (peerError, bool) {
	for _, e := range c.peerErrors[rank] {
		if c.mayExplain(e, now) {
			return e, true
		}
	}
	return peerError{}, false
}

// trace treats the reports as the edges of a graph, follows them from the first candidate, and returns the rank at
// which the failure began. If that rank has shown no sign of failure yet, trace also returns the time until which to
// wait for one.
func (c *causeFinder) trace(now time.Time) (rank int, wait time.Time) {
	rank = c.candidates[0].rank
	var chain []peerError
	position := map[int]int{} // for each visited rank, the index of its report in chain
	for more := true; more; {
		var e peerError
		if start, seen := position[rank]; seen {
			e, more = c.edgeOutOfCycle(chain[start:], position, now)
			if !more {
				e = slices.MinFunc(chain[start:], compareInCycle)
			}
		} else {
			e, more = c.explanation(rank, now)
			if !more {
				break
			}
			position[rank] = len(chain)
		}
		chain = append(chain, e)
		rank = e.Peer
	}
	if c.failing[rank] == nil {
		wait = c.deadline(chain[len(chain)-1])
	}
	return rank, wait
}

// edgeOutOfCycle returns a report from a rank in the cycle that blames a live, unvisited rank. Such a report takes
// priority, because the cycle may have been closed by an error that the program expected and handled.
func (c *causeFinder) edgeOutOfCycle(cycle []peerError, visited map[int]int, now time.Time) (peerError, bool) {
	for _, member := range cycle {
		for _, e := range c.peerErrors[member.Peer] {
			if _, seen := visited[e.Peer]; !seen && !e.Dead && c.mayExplain(e, now) {
				return e, true
			}
		}
	}
	return peerError{}, false
}

// foundDeadOn reports whether a rank has reported the death of a peer on node n.
func (c *causeFinder) foundDeadOn(n *node, rank int) bool {
	return slices.ContainsFunc(c.peerErrors[rank], func(e peerError) bool { return e.Dead && n.HasRank(e.Peer) })
}

// compareInCycle orders the reports of a cycle so that the one that began it comes first. A report that a peer has left
// precedes a report that a peer is dead, because the root cause may leave first and then find its victims dead while it
// cleans up. Otherwise the older report comes first.
func compareInCycle(a, b peerError) int {
	switch {
	case a.Dead == b.Dead:
		return a.at.Compare(b.at)
	case b.Dead:
		return -1
	}
	return 1
}
