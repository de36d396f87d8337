// Package failure is the one table of peer states: which ranks of the job have ended, how, and why.
// The states lie in the node's shared memory, so what one rank finds out holds for its whole node.
// The package has no I/O and no clock. Links record what they find, and the endpoint acts on it.
package failure

import "sync/atomic"

// State is what has become of a rank. It changes once, from Alive to one of the others.
type State uint32

// The states.
const (
	// Alive is a rank of which nothing else is known.
	Alive State = iota
	// Left is a rank that has ended in good order, after every live rank had come to its end.
	Left
	// Failed is a rank that will do no more for the job: it has ended, or it has been told that it is evicted.
	Failed
	// Unreachable is a rank that was evicted and could not be told. It may be running behind a partition.
	Unreachable
)

// Dead reports whether the job goes on without a rank in this state.
func (s State) Dead() bool { return s == Failed || s == Unreachable }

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

	handled    []int  // the peers that TakeEnded has returned, in that order
	isHandled  []bool // by peer
	anyHandled atomic.Bool
	jobEnding  bool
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

// Record sets the state of a peer, or of this rank, that is Alive. An evicted rank records nothing:
// it loses the others because they have dropped it, and its node must not take its word.
func (t *Table) Record(peer int, state State, reason string) {
	if t.Evicted() {
		return
	}
	changed := t.shared.States[peer].CompareAndSwap(uint32(Alive), uint32(state))
	if !changed {
		return
	}
	t.reasons[peer] = reason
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
	}
	return ended, evicted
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
