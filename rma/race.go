package rma

import "github.com/onecopy-hpc/onecopy/internal/race"

// raceState is what the race detector is told about a target, whose control block it cannot see.
// Without the detector its methods do nothing.
type raceState struct {
	// The first two order a lock's holders as a sync.RWMutex does. The third orders all atomic updates of the part.
	writers, readers, updates race.Clock
	part                      race.Part
	peerMemory                []byte // the part, if its rank is a goroutine of this process
}

func newRaceState(part race.Part) raceState {
	type key struct {
		part    race.Part
		purpose string
	}
	clock := func(purpose string) race.Clock { return race.ClockOf(key{part, purpose}) }
	return raceState{writers: clock("writers"), readers: clock("readers"), updates: clock("updates"), part: part, peerMemory: part.Memory()}
}

func (r *raceState) raceLock(claim uint64) {
	r.writers.Acquire()
	if claim&slotExclusive != 0 {
		r.readers.Acquire()
	}
}

// raceUnlock comes before a seat's claim is cleared.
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

// raceUpdate comes before and after each atomic update.
func (r *raceState) raceUpdate() {
	r.updates.Release()
	r.updates.Acquire()
}

// racePut makes a Put by messages an access of its caller. The real one is the server's, whose accesses are all in order.
func (r *raceState) racePut(offset, length int) {
	if race.Enabled && offset+length <= len(r.peerMemory) {
		race.WriteBuffer(r.peerMemory[offset:][:length])
	}
}

// raceGet is showPut for a Get.
func (r *raceState) raceGet(offset, length int) {
	if race.Enabled && offset+length <= len(r.peerMemory) {
		race.ReadBuffer(r.peerMemory[offset:][:length])
	}
}
