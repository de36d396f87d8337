// Package failure is the one table of peer states: which ranks of the job have ended, how, and why.
// The states lie in the node's shared memory, so what one rank finds out holds for its whole node.
// The package has no I/O and no clock. Links record what they find, and the endpoint acts on it.
package failure

import (
	"slices"
	"sync/atomic"
)

// State is what has become of a rank. It changes once, from Alive to one of the others.
// Only Unreachable changes again, to Outvoted.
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

// Dead reports whether the job goes on without a rank in this state.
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

// Table is one rank's view of the states. Only State, Evicted and AnyHandled are safe for concurrent use.
type Table struct {
	shared  Shared
	self    int
	changes uint32         // Shared.Changes as last seen
	reasons map[int]string // by peer, for the states that this rank has recorded

	handled     []int  // the peers that TakeEnded has returned, in that order
	isHandled   []bool // by peer
	unannounced []int  // the handled peers that are dead, and that TakeEvictions has yet to return
	anyHandled  atomic.Bool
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

// Reason returns why this rank recorded a peer's state, or "" if another rank found it out.
func (t *Table) Reason(peer int) string { return t.reasons[peer] }

// Record sets the state of a peer, or of this rank, if it may still change. An evicted rank records nothing:
// it loses the others because they have dropped it, and its node must not take its word.
func (t *Table) Record(peer int, state State, reason string) {
	if t.Evicted() {
		return
	}
	word := &t.shared.States[peer]
	switch {
	case word.CompareAndSwap(uint32(Alive), uint32(state)):
		t.reasons[peer] = reason
	case state == Outvoted && word.CompareAndSwap(uint32(Unreachable), uint32(Outvoted)):
	default:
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

// TakeEnded returns, once each, the ranks with which this one must end its dealings: those that are not Alive,
// and all ranks once this one is evicted, which it also reports. It first evicts this rank if that has lost the majority,
// so that the smaller side of a partition does not go on as the survivors.
func (t *Table) TakeEnded() (ended []int, evicted bool) {
	t.changes = t.shared.Changes.Load() // sync: peer-states
	for peer, handled := range t.isHandled {
		if state := t.State(peer); state != Alive && !handled {
			ended = append(ended, peer)
			t.jobEnding = t.jobEnding || state == Left
		}
	}
	t.evictWithoutMajority()
	evicted = t.Evicted()
	if evicted {
		ended = t.allUnhandled()
	}
	for _, peer := range ended {
		t.handled, t.isHandled[peer] = append(t.handled, peer), true
		t.anyHandled.Store(true)
		if t.State(peer).Dead() {
			t.unannounced = append(t.unannounced, peer)
		}
	}
	return ended, evicted
}

// TakeEvictions returns, once each, the ranks that TakeEnded has returned and whose eviction this rank is to pass on.
// An evicted rank passes on only its own.
func (t *Table) TakeEvictions() (evictions []int) {
	if t.Evicted() {
		t.unannounced = slices.DeleteFunc(t.unannounced, func(peer int) bool { return peer != t.self })
	}
	t.unannounced = slices.DeleteFunc(t.unannounced, func(peer int) bool {
		due := t.State(peer).Evicts()
		if due {
			evictions = append(evictions, peer)
		}
		return due
	})
	return evictions
}

func (t *Table) allUnhandled() []int {
	var peers []int
	for peer, handled := range t.isHandled {
		if !handled {
			peers = append(peers, peer)
		}
	}
	return peers
}

// Handled returns the ranks that TakeEnded has returned.
func (t *Table) Handled() []int { return t.handled }

// AnyHandled reports whether TakeEnded has returned any rank.
func (t *Table) AnyHandled() bool { return t.anyHandled.Load() }

// JobEnding reports whether every live rank is known to have come to its end.
func (t *Table) JobEnding() bool { return t.jobEnding }

// SetJobEnding says that every live rank has come to its end. A rank that has Left shows the same.
func (t *Table) SetJobEnding() { t.jobEnding = true }

// NextAlive returns the first Alive rank after this one, going round the job, or this rank if there is no other.
func (t *Table) NextAlive() int {
	next := (t.self + 1) % len(t.isHandled)
	for next != t.self && t.State(next) != Alive {
		next = (next + 1) % len(t.isHandled)
	}
	return next
}
