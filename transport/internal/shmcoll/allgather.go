// Package shmcoll has what collectives do through shared memory: a buffered send to many ranks (buffered.go),
// and a flat allgather of a few bytes among the ranks of one node.
//
// In the allgather, each member posts its data in its collective slot and reads the slots of the others. That takes one step, and on
// an oversubscribed machine one time slice of each rank. If a member is late, the reader gives up on it,
// and the two exchange messages instead. So a rank only ever sleeps for a message, and a death, a closed channel
// or an ended context needs no handling here.
//
// The caller of every function holds the engine's lock.
package shmcoll

import (
	"math/bits"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
	"github.com/onecopy-hpc/onecopy/transport/internal/progress"
	"github.com/onecopy-hpc/onecopy/transport/internal/shmlink"
)

// Group is one rank's view of the slots of a group's members.
type Group struct {
	engine  *progress.Engine
	channel *match.Channel // the one for collectives
	rank    int
	slots   []shmlink.CollSlot // by rank
	peers   []int              // by rank
	posts   uint32             // so far
}

// allgather is the state of one call of Allgather. Its sets have a bit for each rank.
type allgather struct {
	tag        int
	datatype   elem.Datatype
	send, recv []byte
	pending    uint32 // the members whose posts have not been read
	mismatched uint32 // the members whose posts were unlike the caller's
}

// pollsWithoutWait takes less than a microsecond, which is about what the messages would cost that replace a late post.
const pollsWithoutWait = 128

// Allgather posts send, which has at most lane.MaxSlotPayload bytes, and copies each other member's post to its part of recv.
// It returns the set of members with which the caller has to exchange messages instead. Those are the late ones, and those
// whose tag, datatype or length differs. The choice is symmetric: if A falls back on messages for B, so does B for A.
// Every member calls Allgather, one call at a time. It releases the lock while it yields.
// Without wait, a member is late unless it posts within pollsWithoutWait.
func (g *Group) Allgather(tag int, datatype elem.Datatype, send, recv []byte, wait bool) (byMessage uint32) {
	e := g.engine
	// A composite literal would be built elsewhere and then copied, which stalls the CPU for a tenth of a barrier's time.
	var a allgather
	a.tag, a.datatype, a.send, a.recv = tag, datatype, send, recv
	a.pending = 1<<len(g.slots) - 1 - 1<<g.rank
	// The members that have evicted this rank ignore its messages, but they would not ignore its post.
	if g.channel.Closed() || e.Detector.Evicted() {
		return a.pending
	}
	g.posts++
	gaveUp := g.slots[g.rank].Post(g.posts, tag, datatype, send)
	e.PollNowAndThen()
	switch {
	case gaveUp != 0:
	case wait:
		g.awaitPosts(&a)
	case !e.SharesCPU():
		for polls := 0; polls < pollsWithoutWait && a.pending != 0; polls++ {
			g.readPosted(&a)
		}
	}
	if g.channel.Closed() {
		return a.pending | a.mismatched // the slots may be another group's by now, or the segment unmapped
	}
	for rest := a.pending &^ gaveUp; rest != 0; rest &= rest - 1 {
		src := bits.TrailingZeros32(rest)
		gaveUpFirst := g.slots[src].GiveUp(g.posts, g.rank)
		if !gaveUpFirst {
			g.read(&a, src)
		}
	}
	byMessage = a.pending | a.mismatched
	e.Machine.CountExchange(len(g.slots)-1-bits.OnesCount32(byMessage), len(send))
	return byMessage
}

// read takes a post that is there.
func (g *Group) read(a *allgather, src int) {
	tag, datatype, payload := g.slots[src].Read(g.posts)
	matches := tag == a.tag && datatype == a.datatype && len(payload) == len(a.send)
	if matches {
		copy(a.recv[src*len(a.send):], payload)
	}
	if !g.slots[src].Posted(g.posts) {
		return // this rank was evicted as it read, and the slot has gone to another group
	}
	a.pending &^= 1 << src
	if !matches {
		a.mismatched |= 1 << src
	}
}

// readPosted reads the pending posts that are there.
func (g *Group) readPosted(a *allgather) {
	for rest := a.pending; rest != 0; rest &= rest - 1 {
		if src := bits.TrailingZeros32(rest); g.slots[src].Posted(g.posts) {
			g.read(a, src)
		}
	}
}

// awaitPosts reads posts until it has all, or the spin ends. On a shared CPU it also yields, up to the limit of the wait.
func (g *Group) awaitPosts(a *allgather) {
	e := g.engine
	g.readPosted(a)
	if a.pending == 0 {
		return // the last member to come sets the pace, so it is spared the setting up of a wait
	}
	for wait := backoff.ForMemory(); a.pending != 0; g.readPosted(a) {
		// A yield helps only a member that has yet to post, and that waits for this CPU.
		step := wait.Next(e.SharesCPU() && g.anyOnThisCPU(a.pending))
		if step == backoff.Spin {
			continue
		}
		if step == backoff.Sleep || !e.SharesCPU() {
			return
		}
		e.PollOnce() // the late member may be sending to this rank
		e.Pause(step)
		if g.channel.Closed() {
			return
		}
	}
}

func (g *Group) anyOnThisCPU(members uint32) bool {
	e := g.engine
	for ; members != 0; members &= members - 1 {
		if e.InProcess || e.Node.CPU(g.peers[bits.TrailingZeros32(members)]) == e.CPU() {
			return true
		}
	}
	return false
}
