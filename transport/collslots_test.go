package transport

import (
	"testing"

	"github.com/onecopy-hpc/onecopy/transport/internal/shmcoll"
	"github.com/onecopy-hpc/onecopy/transport/internal/shmlink"
)

func newGroup(e *Endpoint) *groupInternals {
	return (*groupInternals)((*groupInternals)(e.World()).NewTransportGroup())
}

// startGroups starts a group on each rank, and returns the groups with a function that connects one of them.
func startGroups(job []*Endpoint) (groups []*groupInternals, connect func(*groupInternals)) {
	var ids []uint64
	for _, e := range job {
		g := newGroup(e)
		groups = append(groups, g)
		ids = append(ids, g.ID())
	}
	return groups, func(g *groupInternals) {
		g.SetMembers(len(job), func(rank int) (int32, uint64) { return int32(rank), ids[rank] })
	}
}

func connectGroups(job []*Endpoint) []*groupInternals {
	groups, connect := startGroups(job)
	for _, g := range groups {
		connect(g)
	}
	return groups
}

// allgatherByte returns the byte of each other member that has come through its slot, and the set of those that have not.
func allgatherByte(g *groupInternals, value byte) (got []byte, byMessage uint32) {
	got = make([]byte, g.group.Size())
	return got, g.SmallAllgather(0, 1, []byte{value}, got, true)
}

// post has a member post its first value without waiting for the others, as a rank does that they are about to overtake.
func post(g *groupInternals, value byte) {
	g.endpoint.engine.Node.CollSlot(g.endpoint.config.Rank, uint32(g.slot), g.group.ID()).Post(1, 0, 1, []byte{value})
}

func TestAPostIsReadFromItsSlot(t *testing.T) {
	groups := connectGroups(openJob(t, "aaa", nil))
	post(groups[0], 10)
	post(groups[2], 12)
	if got, byMessage := allgatherByte(groups[1], 11); byMessage != 0 || got[0] != 10 || got[2] != 12 {
		t.Errorf("got %v, and the set %b is left for messages", got, byMessage)
	}
}

func TestBothRanksFallBackOnMessagesIfOneIsLate(t *testing.T) {
	groups := connectGroups(openJob(t, "aa", nil))
	for rank, g := range groups {
		if _, byMessage := allgatherByte(g, 1); byMessage != 1<<(1-rank) {
			t.Errorf("rank %d has the set %b left for messages", rank, byMessage)
		}
	}
}

func TestAPostOfAnotherLengthIsLeftForMessages(t *testing.T) {
	groups := connectGroups(openJob(t, "aa", nil))
	post(groups[0], 1)
	if byMessage := groups[1].SmallAllgather(0, 1, make([]byte, 2), make([]byte, 4), true); byMessage != 1 {
		t.Errorf("the set %b is left for messages", byMessage)
	}
}

func TestGroupsThatComeAndGoAlwaysHaveSlots(t *testing.T) {
	job := openJob(t, "aa", nil)
	for round := range 2 * shmlink.CollSlots {
		groups := connectGroups(job)
		if groups[0].slots == nil || groups[1].slots == nil || groups[0].slot > 1 {
			t.Fatalf("group %d has slot %d", round, groups[0].slot)
		}
		post(groups[0], byte(round))
		if got, byMessage := allgatherByte(groups[1], 0); byMessage != 0 || got[0] != byte(round) {
			t.Fatalf("group %d got %v, and the set %b is left for messages", round, got, byMessage)
		}
		groups[0].Close()
		groups[1].Close()
		newGroup(job[0]).Close()
	}
}

func TestGroupsBeyondTheSlotsUseMessages(t *testing.T) {
	job := openJob(t, "aa", nil)
	var last []*groupInternals
	for range shmlink.CollSlots {
		last = connectGroups(job)
	}
	if _, byMessage := allgatherByte(last[0], 1); last[0].slot != shmcoll.NoSlot || byMessage != 2 {
		t.Errorf("the last group has slot %d, and the set %b is left for messages", last[0].slot, byMessage)
	}
}

func TestGroupsAcrossNodesTakeNoSlot(t *testing.T) {
	job := openJob(t, "ab", nil)
	for range 10 {
		connectGroups(job)
	}
	if slot := newGroup(job[0]).slot; slot != 1 {
		t.Errorf("the next group has slot %d", slot)
	}
}

func TestTheLastPostOutlivesItsGroupUntilAllHaveClosed(t *testing.T) {
	job := openJob(t, "aa", nil)
	old := connectGroups(job)
	post(old[0], 1)
	old[0].Close()
	post(connectGroups(job)[0], 2)
	if got, byMessage := allgatherByte(old[1], 0); byMessage != 0 || got[0] != 1 {
		t.Errorf("the slow member got %v, and the set %b is left for messages", got, byMessage)
	}
}

func TestASlotIsFreeOnceItsLastReaderHasDied(t *testing.T) {
	job := openJob(t, "aa", nil)
	old := connectGroups(job)[0]
	slot := old.slot
	old.Close()
	_ = job[1].Close()
	awaitFailure(t, job[0], 1, 1)
	if next := newGroup(job[0]).slot; next != slot {
		t.Errorf("the next group has slot %d, and not %d", next, slot)
	}
}

// Rank 0 never connects to the old group, as when a Split fails on that rank alone, so it cannot know who reads its slot.
func TestAMemberOfAnOldGroupDoesNotDisturbTheNextInItsSlot(t *testing.T) {
	for _, postsFirst := range []bool{false, true} {
		job := openJob(t, "aa", nil)
		old, connect := startGroups(job)
		slot := old[0].slot
		old[0].Close()
		connect(old[1])
		next := connectGroups(job)
		if next[0].slot != slot {
			t.Fatal("the slot is not used again")
		}
		if postsFirst {
			post(next[0], 2)
		}
		if got, byMessage := allgatherByte(old[1], 1); byMessage != 1 {
			t.Errorf("the old group's member got %v", got)
		}
		if !postsFirst {
			post(next[1], 2)
			if got, byMessage := allgatherByte(next[0], 2); byMessage != 0 || got[1] != 2 {
				t.Errorf("the new group's member got %v, and the set %b is left for messages", got, byMessage)
			}
		}
	}
}
