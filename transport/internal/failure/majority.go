package failure

import (
	"fmt"
	"slices"
)

// A network partition looks the same from both sides: the ranks on the other side are Unreachable. To avoid a split brain,
// only the side with a quorum goes on. Every rank that may still run has one vote: an Alive rank for this side, and
// an Unreachable or Outvoted rank against it. The lowest of those ranks breaks a tie.
// Failed ranks have no vote, so a job survives any number of crashes.

// votes is the count on one side of a partition.
type votes struct {
	with, against int
	lowestIsWith  bool
}

func (v votes) majority() bool { return v.with > v.against || v.with == v.against && v.lowestIsWith }

// count gives this side the votes of the Alive ranks that are reached, and the other side the rest.
func (t *Table) count(reached func(peer int) bool) votes {
	var v votes
	for peer := range t.isHandled {
		switch state := t.State(peer); {
		case state == Alive && reached(peer):
			v.lowestIsWith = v.lowestIsWith || v.with+v.against == 0
			v.with++
		case state == Alive || state.MayRun():
			v.against++
		}
	}
	return v
}

func everyPeer(int) bool { return true }

// evictWithoutMajority evicts this rank if it would have no majority even if it reached every Alive rank.
func (t *Table) evictWithoutMajority() {
	if v := t.count(everyPeer); !v.majority() && !t.jobEnding {
		t.Record(t.self, Failed, fmt.Sprintf("it is cut off from %d of the %d ranks that may be running, and they may go on without it",
			v.against, v.with+v.against))
	}
}

// mayBePartitioned reports whether some rank has been given up and may still run. At the end of a job that no longer matters.
func (t *Table) mayBePartitioned() bool { return !t.jobEnding && t.count(everyPeer).against > 0 }

// awaitsMajority reports whether TakeEnded has returned a rank that is still Unreachable.
func (t *Table) awaitsMajority() bool {
	return slices.ContainsFunc(t.unannounced, func(peer int) bool { return t.State(peer) == Unreachable })
}

// outvote makes those ranks Outvoted. The caller has found that this side has the majority.
func (t *Table) outvote() {
	for _, peer := range t.unannounced {
		t.Record(peer, Outvoted, "")
	}
}
