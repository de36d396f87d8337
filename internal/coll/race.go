package coll

import (
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/transport"
)

// raceClock is the running collective's. Each rank releases it on entry and acquires it on return, so the race detector
// sees no order among what the ranks do between one collective and the next.
func (q *Sequence) raceClock() race.Clock {
	if !race.Enabled {
		return race.Clock{}
	}
	type key struct {
		first      transport.Member
		size, turn int
	}
	return race.ClockOf(key{q.First, q.group.Size(), q.turn})
}
