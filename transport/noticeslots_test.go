package transport

import (
	"errors"
	"sync"
	"testing"

	"github.com/onecopy-hpc/onecopy/transport/internal/shmlink"
)

// startGroups starts a group on each rank, and returns them with their members.
func startGroups(job []*Endpoint) (groups []*Group, members []Member) {
	for _, e := range job {
		g := e.NewGroup()
		groups, members = append(groups, g), append(members, Member{Peer: int32(e.rank), ID: g.ID()})
	}
	return groups, members
}

func connectGroups(job []*Endpoint) []*Group {
	groups, members := startGroups(job)
	for _, g := range groups {
		g.Connect(members)
	}
	return groups
}

func closeGroups(groups []*Group) {
	for _, g := range groups {
		g.Close()
	}
}

// shareByte returns the byte of each of the other members.
func shareByte(t *testing.T, g *Group, value byte) ([]byte, error) {
	got := make([]byte, g.Size())
	_, err := g.Channel(ShareLane).Share(patient(t), Buffer{Bytes: []byte{value}, Elem: 1}, 0, got)
	return got, err
}

// sharePair has both members of a group share a value, and checks what each gets.
func sharePair(t *testing.T, groups []*Group, value byte) {
	var ranks sync.WaitGroup
	for rank, g := range groups {
		ranks.Go(func() {
			if got, err := shareByte(t, g, value); err != nil || got[1-rank] != value {
				t.Errorf("rank %d got %v, %v; want %d", rank, got, err, value)
			}
		})
	}
	ranks.Wait()
}

// postAlone is the part of a member that has posted its first notice and gone on.
func postAlone(g *Group, value byte) {
	g.circle.shares++
	g.circle.notices[g.Rank()].Post(g.circle.shares, 0, 1, []byte{value})
}

func TestGroupsThatComeAndGoAlwaysHaveNotices(t *testing.T) {
	job := openJob(t, "aa", nil)
	for round := range 2 * shmlink.NoticeGroups {
		groups := connectGroups(job)
		if groups[0].circle == nil || groups[1].circle == nil {
			t.Fatalf("group %d has no notices", round)
		}
		sharePair(t, groups, byte(round))
		closeGroups(groups)
		job[0].NewGroup().Close()
	}
	if used := job[0].world.slots.highest; used > 1 {
		t.Errorf("one group at a time has taken %d slots", used)
	}
}

func TestGroupsBeyondTheSlotsShareByMessages(t *testing.T) {
	job := openJob(t, "aa", nil)
	var last []*Group
	for range shmlink.NoticeGroups {
		last = connectGroups(job)
	}
	if last[0].circle != nil {
		t.Fatal("there are more groups with notices than slots")
	}
	sharePair(t, last, 1)
}

func TestGroupsAcrossNodesTakeNoSlot(t *testing.T) {
	job := openJob(t, "ab", nil)
	for range 10 {
		connectGroups(job)
	}
	if used := job[0].world.slots.highest; used > 1 {
		t.Errorf("they have taken %d slots", used)
	}
}

func TestLastNoticeOutlivesItsGroupUntilAllHaveClosed(t *testing.T) {
	job := openJob(t, "aa", nil)
	old := connectGroups(job)
	postAlone(old[0], 1)
	old[0].Close()
	postAlone(connectGroups(job)[0], 2)
	if got, err := shareByte(t, old[1], 0); err != nil || got[0] != 1 {
		t.Errorf("the slow member got %v, %v; want 1", got, err)
	}
}

func TestSlotIsFreeOnceItsLastReaderHasDied(t *testing.T) {
	job := openJob(t, "aa", nil)
	old := connectGroups(job)[0]
	old.Close()
	_ = job[1].Close()
	awaitFailure(t, job[0], 1, 1)
	if slot := job[0].NewGroup().ID().slot(); slot != old.ID().slot() {
		t.Errorf("the next group has slot %d, and not %d", slot, old.ID().slot())
	}
}

// Rank 0 never connects to the old group, as when a Split fails on it alone, so it cannot know who reads its slot.
func TestMemberOfAnOldGroupDoesNotReachTheNextInItsSlot(t *testing.T) {
	for _, postsFirst := range []bool{false, true} {
		job := openJob(t, "aa", nil)
		old, members := startGroups(job)
		old[0].Close()
		old[1].Connect(members)
		next := connectGroups(job)
		if next[0].ID().slot() != old[0].ID().slot() {
			t.Fatal("the slot is not used again")
		}
		if postsFirst {
			postAlone(next[0], 2)
		}
		got, err := shareByte(t, old[1], 1)
		if _, left := errors.AsType[*RankLeftError](err); !left {
			t.Errorf("the old group's member got %v, %v", got, err)
		}
		if !postsFirst {
			postAlone(next[1], 2)
			if got, err := shareByte(t, next[0], 2); err != nil || got[1] != 2 {
				t.Errorf("the new group's member got %v, %v; want 2", got, err)
			}
		}
	}
}
