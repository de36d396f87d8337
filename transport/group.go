package transport

import (
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/private"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
	"github.com/onecopy-hpc/onecopy/transport/internal/progress"
	"github.com/onecopy-hpc/onecopy/transport/internal/shmcoll"
)

// Lanes is the number of channels in a group.
const Lanes = match.Lanes

// Group is a numbered set of ranks, with channels whose messages match no others.
type Group struct {
	internalsField
	endpoint *Endpoint
	group    *match.Group

	// The engine's lock guards these.
	slot  shmcoll.Slot   // this rank's collective slot
	slots *shmcoll.Group // those of all members, or nil if the group does not use them
	calls *progress.Queue
}

type internalsField = private.Field[*groupInternals]

func (e *Endpoint) newGroup(group *match.Group, slot shmcoll.Slot) *Group {
	g := &Group{endpoint: e, group: group, slot: slot, calls: e.engine.NewQueue(nullStatus)}
	g.internalsField = private.NewField((*groupInternals)(g))
	return g
}

// Rank returns this rank's number in the group.
func (g *Group) Rank() int { return g.group.Rank() }

// Size returns the number of members.
func (g *Group) Size() int { return g.group.Size() }

// Failed returns the members that are known to be dead, in rising order. It takes no lock.
func (g *Group) Failed() []int {
	failed := g.group.Failed()
	if len(failed) > 0 {
		race.Acquire()
	}
	return slices.Clone(failed)
}

// HasFailed reports whether a member is known to be dead. It takes no lock, and allocates nothing.
func (g *Group) HasFailed(rank int) bool { return g.group.HasFailed(rank) }

// Channel returns the channel on a lane, from 0 to Lanes-1. Lane 0 is for a program's own messages.
// The other lanes are for protocols: on those, a member that closes its side fails every operation that waits for that member.
// On lane 0 it fails only the operations for which a caller is blocked, since a program may leave a receive open and cancel it later.
func (g *Group) Channel(lane int) *Channel {
	engine := g.endpoint.engine
	engine.Lock()
	defer engine.Unlock()
	return &Channel{endpoint: g.endpoint, engine: engine, channel: g.group.Channel(lane), size: g.group.Size(), lane: lane}
}
