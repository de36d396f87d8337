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

// notePeerError keeps a rank's report, and drops those that are too old to explain a failure.
func (j *judge) notePeerError(rank int, e pmi.PeerError, now time.Time) {
	kept := j.peerErrors[rank]
	if len(j.suspects) == 0 {
		kept = slices.DeleteFunc(kept, func(old peerError) bool { return j.isStale(old, now) })
	}
	j.peerErrors[rank] = append(kept, peerError{e, now})
}

// isStale reports whether the rank has outlived an error, at the time of the job's first sign of failure.
func (j *judge) isStale(e peerError, failing time.Time) bool {
	return failing.Sub(e.at) > max(j.exitTimeout, exitPatience)
}

// deadline is until when the peer of an error may show a failure of its own. A peer that has left may still be
// cleaning up. The news of one that is dead is on its way, unless it is only stopped or cut off.
func (j *judge) deadline(e peerError) time.Time {
	if e.Dead {
		return j.suspects[0].since.Add(exitPatience)
	}
	return j.suspects[0].since.Add(j.exitTimeout)
}

// explanation returns the first of a rank's reports whose peer has failed or still may.
func (j *judge) explanation(rank int, now time.Time) (peerError, bool) {
	for _, e := range j.peerErrors[rank] {
		mayFail := !j.exited[e.Peer] && now.Before(j.deadline(e))
		if !j.isStale(e, j.suspects[0].since) && (j.signs[e.Peer] != nil || mayFail) {
			return e, true
		}
	}
	return peerError{}, false
}

// trace follows the reports back from the first suspect, and returns the rank at which the failure began.
// If that rank has shown no sign yet, it also returns until when to wait for one.
func (j *judge) trace(now time.Time) (rank int, wait time.Time) {
	rank = j.suspects[0].rank
	var chain []peerError
	position := map[int]int{} // by rank, that of its report in chain
	for {
		if start, seen := position[rank]; seen {
			if e, found := j.wayOut(chain[start:], position, now); found {
				chain, rank = append(chain, e), e.Peer
				continue
			}
			first := slices.MinFunc(chain[start:], compareInCycle)
			chain, rank = append(chain, first), first.Peer
			break
		}
		e, explained := j.explanation(rank, now)
		if !explained {
			break
		}
		position[rank] = len(chain)
		chain, rank = append(chain, e), e.Peer
	}
	if j.signs[rank] == nil {
		wait = j.deadline(chain[len(chain)-1])
	}
	return rank, wait
}

// wayOut returns a report by a rank of a cycle about a live rank that the trace has not met, and that has failed or
// still may. The cycle may have been closed by an error that the program expected.
func (j *judge) wayOut(cycle []peerError, met map[int]int, now time.Time) (peerError, bool) {
	for _, member := range cycle {
		for _, e := range j.peerErrors[member.Peer] {
			_, seen := met[e.Peer]
			mayFail := !j.exited[e.Peer] && now.Before(j.deadline(e))
			if !seen && !e.Dead && !j.isStale(e, j.suspects[0].since) && (j.signs[e.Peer] != nil || mayFail) {
				return e, true
			}
		}
	}
	return peerError{}, false
}

// foundDeadOn reports whether an operation of a rank has failed for the death of a peer on a node.
func (j *judge) foundDeadOn(n *node, rank int) bool {
	return slices.ContainsFunc(j.peerErrors[rank], func(e peerError) bool {
		return e.Dead && e.Peer >= n.First && e.Peer < n.First+n.Count
	})
}

// compareInCycle puts the report that began a cycle first. A rank that leaves and then cleans up may find its victims dead.
func compareInCycle(a, b peerError) int {
	switch {
	case a.Dead == b.Dead:
		return a.at.Compare(b.at)
	case b.Dead:
		return -1
	}
	return 1
}
