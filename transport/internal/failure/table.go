// Package failure is the one record of which ranks of the job have ended, how, and why, and the detector that acts on it.
//
// The states lie in the node's shared memory, so what one rank finds out holds for its whole node.
// The links write to the Table, and the Detector passes each change on to the match machine and to the other nodes.
// The package has no I/O and no clock.
package failure

import (
	"slices"
	"sync/atomic"
)

// State is what has become of a rank.
//
//	Alive ──> Left
//	  ├─────> Failed
//	  └─────> Unreachable ──> Outvoted, which may also follow Alive directly
type State uint32

// The states.
const (
	// Alive is a rank of which nothing else is known.
	Alive State = iota
	// Left is a rank that has ended in good order, after every live rank had come to its end.
	Left
	// Failed is a rank that will do no more for the job: it has ended, or it has been told that it is evicted.
	Failed
	// Unreachable is a rank that this node has given up and could not tell. It may be running behind a partition.
	// No other node is told yet, since this node may be the one that is cut off.
	Unreachable
	// Outvoted is an Unreachable rank that the majority of the job goes on without.
	Outvoted
)

// Dead reports whether this node goes on without a rank in this state.
func (s State) Dead() bool { return s == Failed || s.MayRun() }

// MayRun reports whether a rank in this state has been given up, and may be running behind a partition.
func (s State) MayRun() bool { return s == Unreachable || s == Outvoted }

// Evicts reports whether other nodes, and the rank itself, may be told that the job goes on without a rank in this state.
func (s State) Evicts() bool { return s == Failed || s == Outvoted }

// Shared is the part of a table that all ranks of a node read and write.
type Shared struct {
	States  []atomic.Uint32 // by peer
	Changes *atomic.Uint32  // rises after each change to States
	// Wake makes the node's live ranks look at the table.
	Wake func()
}

// Table is one rank's view of the states. The caller of every method holds the engine's lock.
type Table struct {
	shared  Shared
	self    int
	changes uint32         // Shared.Changes as last seen
	reasons map[int]string // by peer, for the states that this rank has recorded

	handled     []int  // the peers that TakeEnded has returned, in that order
	isHandled   []bool // by peer
	unannounced []int  // the handled peers that are dead, and that takeEvictions has yet to return
	jobEnding   bool
}

// NewTable returns the view of the rank self.
func NewTable(self int, shared Shared) *Table {
	return &Table{shared: shared, self: self, reasons: map[int]string{}, isHandled: make([]bool, len(shared.States))}
}

// State returns what this node knows of a peer.
func (t *Table) State(peer int) State { return State(t.shared.States[peer].Load()) }

// Evicted reports whether the job goes on without this rank.
func (t *Table) Evicted() bool { return t.State(t.self).Dead() }

// Reason returns why this rank recorded a peer's state, or "" if another rank recorded it.
func (t *Table) Reason(peer int) string { return t.reasons[peer] }

// Record sets the state of a peer, or of this rank, unless the state can no longer change.
// An evicted rank records nothing: it loses its peers because they have dropped it, and they are not dead for that.
func (t *Table) Record(peer int, state State, reason string) {
	if t.Evicted() {
		return
	}
	word := &t.shared.States[peer]
	wasAlive := word.CompareAndSwap(uint32(Alive), uint32(state))
	wasUnreachable := state == Outvoted && word.CompareAndSwap(uint32(Unreachable), uint32(Outvoted))
	if wasAlive {
		t.reasons[peer] = reason
	} else if !wasUnreachable {
		return
	}
	t.shared.Changes.Add(1) // sync: peer-states
	if state.Dead() {
		t.shared.Wake()
	}
}

// Changed reports whether a state has changed since TakeEnded was last called.
func (t *Table) Changed() bool {
	return t.shared.Changes.Load() != t.changes // sync: peer-states
}

// TakeEnded returns, once each, the ranks with which this rank must end its traffic: those that are not Alive,
// and all ranks once this one is evicted, which it also reports. It first evicts this rank if that has lost the majority,
// so that the smaller side of a partition does not go on as the survivors.
func (t *Table) TakeEnded() (ended []int, evicted bool) {
	t.changes = t.shared.Changes.Load() // sync: peer-states
	ended = t.unhandled(func(state State) bool { return state != Alive })
	t.jobEnding = t.jobEnding || slices.ContainsFunc(ended, func(peer int) bool { return t.State(peer) == Left })
	t.evictWithoutMajority()
	evicted = t.Evicted()
	if evicted {
		ended = t.unhandled(func(State) bool { return true })
	}
	for _, peer := range ended {
		t.handled = append(t.handled, peer)
		t.isHandled[peer] = true
		if t.State(peer).Dead() {
			t.unannounced = append(t.unannounced, peer)
		}
	}
	return ended, evicted
}

func (t *Table) unhandled(wanted func(State) bool) (peers []int) {
	for peer, handled := range t.isHandled {
		if !handled && wanted(t.State(peer)) {
			peers = append(peers, peer)
		}
	}
	return peers
}

// takeEvictions returns, once each, the ranks that TakeEnded has returned and whose eviction this rank is to pass on.
// An evicted rank passes on only its own.
func (t *Table) takeEvictions() (evictions []int) {
	t.unannounced = slices.DeleteFunc(t.unannounced, func(peer int) bool {
		due := t.State(peer).Evicts() && (peer == t.self || !t.Evicted())
		if due {
			evictions = append(evictions, peer)
		}
		return due
	})
	return evictions
}

// Handled returns the ranks that TakeEnded has returned.
func (t *Table) Handled() []int { return t.handled }

// JobEnding reports whether every live rank is known to have come to its end.
func (t *Table) JobEnding() bool { return t.jobEnding }

// SetJobEnding says that every live rank has come to its end. A rank that has Left shows the same.
func (t *Table) SetJobEnding() { t.jobEnding = true }

// nextAlive returns the first Alive rank after this one, going round the job, or this rank if there is no other.
func (t *Table) nextAlive() int {
	next := (t.self + 1) % len(t.isHandled)
	for next != t.self && t.State(next) != Alive {
		next = (next + 1) % len(t.isHandled)
	}
	return next
}
