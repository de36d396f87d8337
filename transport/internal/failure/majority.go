package failure

import (
	"fmt"
	"slices"
)

// A partition looks the same from both sides: the ranks on the other side are Unreachable. So that only one side goes on,
// each counts votes. Every rank that may still run has one: the Alive for this side, and the Unreachable and Outvoted against it.
// The lowest of them breaks a tie. Failed ranks have none, so a job survives any number of crashes.

// votes is a count from one side of a partition.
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

// evictWithoutMajority evicts this rank if it has no majority even with all the ranks that it has not tried to reach.
func (t *Table) evictWithoutMajority() {
	if t.jobEnding {
		return
	}
	if v := t.count(everyPeer); !v.majority() {
		t.Record(t.self, Failed, fmt.Sprintf("it is cut off from %d of the %d ranks that may be running, and they may go on without it",
			v.against, v.with+v.against))
	}
}

// MayBePartitioned reports whether some rank is Unreachable or Outvoted, while it matters.
func (t *Table) MayBePartitioned() bool { return !t.jobEnding && t.count(everyPeer).against > 0 }

// HasMajority reports whether the Alive ranks that are reached outvote all the others that may be running.
func (t *Table) HasMajority(reached func(peer int) bool) bool { return t.count(reached).majority() }

// AwaitsMajority reports whether TakeEnded has returned a rank that is still Unreachable.
func (t *Table) AwaitsMajority() bool {
	return slices.ContainsFunc(t.unannounced, func(peer int) bool { return t.State(peer) == Unreachable })
}

// Outvote makes those ranks Outvoted. The caller has found that this side has the majority.
func (t *Table) Outvote() {
	for _, peer := range t.unannounced {
		t.Record(peer, Outvoted, "")
	}
}
