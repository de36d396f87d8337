package transport

import (
	"context"
	"fmt"
	"math/bits"

	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// The commonest receive is of the very next frame from a neighbour, with nothing else afoot. A shortcut takes that
// straight from the ring, with no operation and no queue. Whatever else turns up is left for the ordinary way.
const (
	// shortcutLooks take about as long as a neighbour's answer.
	shortcutLooks = 4096
	// shortcutYields is how often Share lets the others have the processor before it goes the ordinary way.
	shortcutYields = 32
	sweepsPerYield = 128
	// shortcutsInARow bounds how long all other traffic is neglected.
	shortcutsInARow = 64
)

func (e *Endpoint) mayShortcut() bool {
	e.shortcuts++
	return !e.closed && !e.driving && e.shortcuts%shortcutsInARow != 0
}

// recvNow reports whether the shortcut has done a receive.
func (c *Channel) recvNow(buf Buffer, src, tag int, status *Status) bool {
	if uint(src) >= uint(c.size) || uint(tag) > MaxTag && tag != AnyTag || !c.endpoint.mayShortcut() {
		return false
	}
	looks := shortcutLooks
	if c.endpoint.crowded() {
		looks = 1
	}
	done, _ := c.takeNext(buf, src, tag, looks, status)
	return done
}

// recvReady is the shortcut of a receive that does not wait. It first serves the earlier ones, so that a stream catches up.
func (c *Channel) recvReady(buf Buffer, src, tag int, status *Status) bool {
	e, peer := c.endpoint, c.channel.Peer(src)
	if !e.isLocal(peer) || !e.node.Serve(e.machine, peer) {
		return false
	}
	done, _ := c.takeNext(buf, src, tag, 1, status)
	return done
}

// takeNext reports whether it has received the next frame, and if not, whether another try might.
func (c *Channel) takeNext(buf Buffer, src, tag, looks int, status *Status) (done, empty bool) {
	e := c.endpoint
	peer, ok := c.channel.Unopposed(src)
	if !ok || !e.isLocal(peer) {
		return false, false
	}
	f, payload, empty := e.node.Next(peer, looks)
	if f == nil || !c.channel.RecvNow(buf, src, tag, f, payload, status) {
		return false, empty
	}
	e.polled = true
	e.node.Skip(peer)
	return true, false
}

// MaxShare is the largest group in which Share works.
const MaxShare = 8

// Misfit is a message that was not like the caller's own, and the error of its receive, if that failed.
type Misfit struct {
	Status Status
	Err    error
}

// sharing is the state of one Share.
type sharing struct {
	send    Buffer
	tag     int
	recv    []byte
	missing uint // the set of ranks
	misfits []Misfit
}

func (s *sharing) room(src int) Buffer {
	return Buffer{Bytes: s.recv[src*len(s.send.Bytes):][:len(s.send.Bytes)], Elem: s.send.Elem}
}

func (s *sharing) took(src int, status Status, err error) {
	s.missing &^= 1 << src
	if err != nil || status.Tag != s.tag || status.Count*s.send.Elem != len(s.send.Bytes) {
		s.misfits = append(s.misfits, Misfit{status, err})
	}
}

// Share sends a message to every other member, and receives the next one from each into that rank's part of recv.
// So a small group needs one step for a collective, and on a crowded machine one turn for each rank.
// It returns the messages that had another tag, length or element size, and stops at any other error.
func (c *Channel) Share(ctx context.Context, send Buffer, tag int, recv []byte) (_ []Misfit, err error) {
	if c.size > MaxShare || len(recv) != c.size*len(send.Bytes) {
		return nil, fmt.Errorf("sharing needs at most %d ranks, and room for the message of each", MaxShare)
	}
	e := c.endpoint
	e.lock()
	var sends []*match.Op
	for dst := c.rank + 1; dst != c.rank; dst++ {
		if dst == c.size {
			dst = -1
		} else if op := c.startSend(send, dst, tag, Standard, 0); op != nil {
			sends = append(sends, op)
		}
	}
	var s sharing
	s.send, s.tag, s.recv, s.missing = send, tag, recv, uint(1)<<c.size-1-1<<c.rank
	if sends == nil && e.mayShortcut() {
		c.takeAll(&s)
	}
	for s.missing != 0 && err == nil {
		src := bits.TrailingZeros(s.missing)
		var status Status
		if status, err = e.complete(ctx, c.startRecv(s.room(src), nil, src, AnyTag)); err == nil || match.IsMisfit(err) {
			s.took(src, status, err)
			err = nil
		}
	}
	for _, op := range sends {
		if err == nil {
			_, err = e.complete(ctx, op)
		} else {
			_, _ = e.giveUp(e.request(op), err)
		}
	}
	e.unlock()
	return s.misfits, err
}

// takeAll is the shortcut of Share.
func (c *Channel) takeAll(s *sharing) {
	e := c.endpoint
	for sweeps, yields := 0, 0; ; sweeps++ {
		looks, inMyWay := shortcutLooks, false
		if e.crowded() {
			looks = 1
		}
		for rest := s.missing; rest != 0; rest &= rest - 1 {
			src := bits.TrailingZeros(rest)
			var status Status
			switch done, empty := c.takeNext(s.room(src), src, AnyTag, looks, &status); {
			case done:
				s.took(src, status, nil)
			case !empty || looks > 1:
				return
			default:
				inMyWay = inMyWay || e.cohabit || e.node.Processor(c.channel.Peer(src)) == e.yielder.Processor()
			}
		}
		if s.missing == 0 || yields == shortcutYields {
			return
		}
		// The ranks on this processor that have sent their part cannot go on yet, so yielding to them would be in vain.
		if !inMyWay && sweeps < sweepsPerYield {
			continue
		}
		if e.stepAside(true); e.closed || e.driving {
			return
		}
		sweeps, yields = 0, yields+1
	}
}
