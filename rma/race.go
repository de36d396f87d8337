package rma

import "github.com/onecopy-hpc/onecopy/internal/race"

// raceState tells Go's race detector about the synchronization in a target's control block, which the detector cannot
// see. Without the detector its methods do nothing.
type raceState struct {
	// writers and readers order the lock's holders as a sync.RWMutex does. updates orders all atomic updates of the
	// part.
	writers, readers, updates race.Clock
	part                      race.Part
}

func newRaceState(part race.Part) raceState {
	type key struct {
		part    race.Part
		purpose string
	}
	clock := func(purpose string) race.Clock { return race.ClockOf(key{part, purpose}) }
	return raceState{writers: clock("writers"), readers: clock("readers"), updates: clock("updates"), part: part}
}

// raceLock is called once a lock slot with this state holds the lock.
func (r *raceState) raceLock(state uint64) {
	r.writers.Acquire()
	if state&slotExclusive != 0 {
		r.readers.Acquire()
	}
}

// raceUnlock is called before a lock slot is cleared.
func (r *raceState) raceUnlock(s *lockSlot) {
	if !race.Enabled {
		return
	}
	if s.state.Load()&slotExclusive != 0 {
		r.writers.Release()
	} else {
		r.readers.Release()
	}
}

// raceUpdate is called before and after each atomic update.
func (r *raceState) raceUpdate() {
	r.updates.Release()
	r.updates.Acquire()
}

// raceAccess reports a remote Put or Get as an access by its caller, with race.WriteBuffer or race.ReadBuffer.
// The server does the real access, but the server's accesses are all ordered, so the detector finds no race among them.
func (r *raceState) raceAccess(report func([]byte), offset, length int) {
	if !race.Enabled {
		return
	}
	if memory := r.part.Memory(); offset+length <= len(memory) { // nil unless the target is a goroutine of this process
		report(memory[offset:][:length])
	}
}
