package transport

import (
	"context"
	"fmt"
	"math/bits"
	"runtime"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
	"github.com/onecopy-hpc/onecopy/transport/internal/shmlink"
)

// The limits of Share.
const (
	MaxShare       = 8 // members
	MaxShareLength = shmlink.MaxNotice
)

// ShareLane is the lane on which the members of one node can Share through memory. On others it takes messages.
const ShareLane = 1

// In a Share, a member posts a notice in shared memory and reads those of the others. If one is slow to come, the member
// gives up on it, and the two trade messages instead. So only messages are ever slept for, and a death, a closed channel
// or an ended context needs no handling of its own.
const (
	// shareYields is how often a member lets the others have the processor before it gives up.
	shareYields        = 32
	sweepsPerYield     = 128
	sharesPerSpreading = 64
)

// circle is the notices of a group's members.
type circle struct {
	notices []shmlink.Notices // by rank
	peers   []int
	shares  uint32 // so far
}

// newCircle is circleOf for the world.
func (e *Endpoint) newCircle(world *match.Group) *circle {
	if world.Size() > MaxShare {
		return nil
	}
	members := make([]Member, world.Size())
	for rank := range members {
		members[rank].Peer = int32(rank)
	}
	return e.circleOf(members)
}

// circleOf returns nil for a group that has no notices. All members find the same.
func (e *Endpoint) circleOf(members []Member) *circle {
	if len(members) > MaxShare || e.closed {
		return nil
	}
	var c circle
	for _, member := range members {
		peer := int(member.Peer)
		if !e.isLocal(peer) || member.ID.slot() >= noSlot {
			return nil
		}
		c.notices = append(c.notices, e.node.Notices(peer, member.ID.slot(), member.ID.inFrames()))
		c.peers = append(c.peers, peer)
	}
	return &c
}

// Misfit is a message that was not like the caller's own, and the error of its receive, if that failed.
type Misfit struct {
	Status Status
	Err    error
}

// sharing is the state of one Share. Its sets have a bit for each rank.
type sharing struct {
	send    Buffer
	tag     int
	recv    []byte
	missing uint32
	misfits []Misfit
}

func (s *sharing) room(src int) []byte { return s.recv[src*len(s.send.Bytes):][:len(s.send.Bytes)] }

func (s *sharing) took(status Status, err error) {
	s.missing &^= 1 << status.Source
	if err != nil || status.Tag != s.tag || status.Count*elem.Datatype(s.send.Elem).Size() != len(s.send.Bytes) {
		s.misfits = append(s.misfits, Misfit{status, err})
	}
}

func (s *sharing) read(src int, notices shmlink.Notices, number uint32) {
	tag, sent, payload := notices.Read(number)
	expected := elem.Datatype(s.send.Elem)
	fits := tag == s.tag && sent == expected && len(payload) == len(s.send.Bytes)
	if fits {
		copy(s.room(src), payload)
	}
	if !notices.Posted(number) {
		return // this rank was given up for dead as it read, and the slot has gone to another group
	}
	if fits {
		s.missing &^= 1 << src
		return
	}
	var err error
	if sent != expected && len(payload) > 0 {
		err = match.DatatypeMismatch(src, tag, sent, expected)
	}
	s.took(Status{Source: src, Tag: tag, Count: len(payload) / max(sent.Size(), 1)}, err)
}

// Share gives a message to every other member, and takes one from each into that rank's part of recv.
// So a small group needs one step for a collective, and on a crowded machine one turn for each rank.
// Every member calls it, one call at a time. It returns the messages that had another tag, length or element size.
// It stops at any other error, and the channel is then good only for closing.
func (c *Channel) Share(ctx context.Context, send Buffer, tag int, recv []byte) ([]Misfit, error) {
	if c.size > MaxShare || len(send.Bytes) > MaxShareLength || len(recv) != c.size*len(send.Bytes) {
		return nil, fmt.Errorf("sharing needs at most %d ranks and %d bytes, and room for the message of each", MaxShare, MaxShareLength)
	}
	var s sharing
	s.send, s.tag, s.recv, s.missing = send, tag, recv, uint32(1)<<c.size-1-1<<c.rank
	var err error
	e := c.endpoint
	e.lock()
	// Those who have given this rank up for dead ignore its messages, and would not ignore its notice.
	if c.circle != nil && c.plain(send.Elem, c.rank, tag) && !c.channel.Closed() && !e.peers.Evicted() {
		c.shareNotices(&s)
	}
	if s.missing != 0 {
		err = c.shareMessages(ctx, &s)
	}
	e.unlock()
	return s.misfits, err
}

// shareNotices leaves missing just those members that also expect to trade messages with this one.
func (c *Channel) shareNotices(s *sharing) {
	e, circle := c.endpoint, c.circle
	circle.shares++
	gaveUp := circle.notices[c.rank].Post(circle.shares, s.tag, elem.Datatype(s.send.Elem), s.send.Bytes)
	if circle.shares%shortcutsInARow == 0 || e.driving {
		e.pollOnce()
	}
	if circle.shares%sharesPerSpreading == 0 && e.crowded() && !e.cohabit {
		c.spreadOut()
	}
	if gaveUp == 0 {
		c.awaitNotices(s)
	}
	if c.channel.Closed() {
		return // the notices may be another group's, or the segment gone
	}
	for rest := s.missing &^ gaveUp; rest != 0; rest &= rest - 1 {
		if src := bits.TrailingZeros32(rest); !circle.notices[src].GiveUp(circle.shares, c.rank) {
			s.read(src, circle.notices[src], circle.shares)
		}
	}
	e.machine.CountExchange(c.size-1-bits.OnesCount32(s.missing), len(s.send.Bytes))
}

// awaitNotices reads the notices that come soon.
func (c *Channel) awaitNotices(s *sharing) {
	e, circle := c.endpoint, c.circle
	for sweeps, yields := 0, 0; ; sweeps++ {
		for rest := s.missing; rest != 0; rest &= rest - 1 {
			if src := bits.TrailingZeros32(rest); circle.notices[src].Posted(circle.shares) {
				s.read(src, circle.notices[src], circle.shares)
			}
		}
		switch {
		case s.missing == 0:
			return
		case !e.crowded():
			if sweeps >= shortcutLooks {
				return
			}
		case yields == shareYields:
			return
		case sweeps >= sweepsPerYield || c.inMyWay(s.missing):
			e.pollOnce() // the member that is missing may be sending to this one
			e.stepAside(true)
			if c.channel.Closed() {
				return
			}
			sweeps, yields = 0, yields+1
		}
	}
}

// inMyWay reports whether one of the members waits for this processor. Yielding to those that have posted is in vain.
func (c *Channel) inMyWay(members uint32) bool {
	e := c.endpoint
	for ; members != 0; members &= members - 1 {
		if e.cohabit || e.node.Processor(c.circle.peers[bits.TrailingZeros32(members)]) == e.yielder.Processor() {
			return true
		}
	}
	return false
}

// spreadOut moves the last of the members on a processor that has more than its share of them. The kernel is slow
// to move threads that keep yielding, and the fullest processor sets the pace.
func (c *Channel) spreadOut() {
	e, here, last := c.endpoint, 0, 0
	for rank, peer := range c.circle.peers {
		if e.node.Processor(peer) == e.yielder.Processor() {
			here, last = here+1, rank
		}
	}
	if last == c.rank && (here-1)*runtime.NumCPU() >= c.size {
		e.yielder.Leave(c.size)
		e.node.SetProcessor(e.yielder.Processor())
	}
}

func (c *Channel) shareMessages(ctx context.Context, s *sharing) (err error) {
	e := c.endpoint
	var sends []*match.Op
	for rest := s.missing; rest != 0; rest &= rest - 1 {
		if op := c.startSend(s.send, bits.TrailingZeros32(rest), s.tag, Standard, 0); op != nil {
			sends = append(sends, op)
		}
	}
	for s.missing != 0 && err == nil {
		src := bits.TrailingZeros32(s.missing)
		room := Buffer{Bytes: s.room(src), Elem: s.send.Elem}
		var status Status
		if sends != nil || !c.recvNow(room, src, AnyTag, &status) {
			status, err = e.complete(ctx, c.startRecv(room, nil, src, AnyTag))
		}
		if err == nil || match.IsMismatch(err) {
			s.took(status, err)
			err = nil
		}
	}
	for _, op := range sends {
		if err == nil {
			_, err = e.complete(ctx, op)
		} else {
			e.machine.Withdraw(op, ErrCancelled)
			e.machine.Release(op)
		}
	}
	return err
}
