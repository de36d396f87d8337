package match

import (
	"bytes"
	"errors"
	"slices"
)

var errWithdrawn = errors.New("withdrawn by the test")

// transfer is the test's record of a send, receive or probe.
type transfer struct {
	action
	serial  int
	id      uint64 // by which frames name a send
	op      *Op    // nil once it has finished
	buf     []byte
	err     error
	partner *transfer // what it has matched

	cancelled, forced, insisted bool
	orphaned                    bool // a send whose rank died before all of it was sure to have left
}

func (t *transfer) count() int { return t.size / t.elem() }

func (t *transfer) contents() []byte {
	data := make([]byte, t.size)
	for i := range data {
		data[i] = byte(t.serial*37 + i + i>>8 + 1)
	}
	return data
}

// wants reports whether a receive or probe matches a send.
func (t *transfer) wants(send *transfer) bool {
	return t.space == send.space && t.rank == send.peer &&
		(t.peer == AnySource || t.peer == send.rank) && (t.tag == AnyTag || t.tag == send.tag)
}

// due reports whether a send has yet to be received, and may not be passed over.
func (t *transfer) due() bool {
	return t.partner == nil && t.err == nil && !t.orphaned && (!t.cancelled || t.op == nil)
}

func (t *transfer) openReceive() bool { return t.op != nil && t.partner == nil && t.verb != doProbe }

func (w *world) lookalike(space, from, to, tag, count int) *transfer {
	for _, t := range w.sends {
		if t.space == space && t.rank == from && t.peer == to && t.tag == tag && t.count() == count {
			return t
		}
	}
	return nil
}

// unsuited reports whether err is that of a receive or probe that found a message of the wrong shape.
func unsuited(err error) bool {
	_, truncated := errors.AsType[*TruncatedError](err)
	_, wrongElements := errors.AsType[*ElementSizeError](err)
	return truncated || wrongElements
}

// judge checks what the last step has done to the operations of the rank that took it.
func (w *world) judge(rank int) {
	w.judgeFailed(rank)
	for _, t := range w.receives {
		if t.rank != rank || t.op == nil {
			continue
		}
		op := t.op
		bound := op.state == landing || op.state == accepted || op.state == finished && (op.Err == nil || unsuited(op.Err))
		if bound && t.partner == nil && t.verb != doProbe {
			t.partner = w.rightfulMessage(t, op.Status)
			t.partner.partner = t
		}
		if op.state != finished {
			continue
		}
		if t.err = op.Err; t.verb == doProbe {
			w.judgeProbe(t, op.Status, op.Err)
		} else {
			w.judgeReceive(t)
		}
		w.retire(t)
	}
	for _, t := range w.sends {
		if t.rank == rank && t.op != nil && t.op.state == finished {
			t.err = t.op.Err
			w.judgeSend(t)
			w.retire(t)
		}
	}
}

// judgeFailed checks that each open group knows just the deaths that its machine does.
func (w *world) judgeFailed(rank int) {
	for _, s := range w.spaces {
		c := s.channels[rank]
		if c == nil || c.closed {
			continue
		}
		var want []int
		for member, peer := range s.members {
			failed := w.knowsDead(rank, peer) && !w.finalized[peer]
			if failed {
				want = append(want, member)
			}
			require(c.group.HasFailed(member) == failed, "a group is wrong about a member's death")
		}
		require(slices.Equal(c.group.Failed(), want), "a group's list of the dead is wrong")
	}
}

// retire spoils the buffer, which is the program's again, and lets the machine reuse the operation.
func (w *world) retire(t *transfer) {
	clear(t.buf)
	w.machines[t.rank].Release(t.op)
	t.op = nil
}

// rightfulMessage finds the send that a status describes, and checks that the receive or probe is entitled to it.
func (w *world) rightfulMessage(t *transfer, status Status) *transfer {
	send := w.lookalike(t.space, w.spaces[t.space].members[status.Source], t.rank, status.Tag, status.Count)
	require(send != nil && t.wants(send), "found a message that nobody sent, or that does not match")
	require(send.partner == nil, "found a message that is received already")
	if send.err != nil {
		require(w.inTransit(send.rank, send.peer), "found a message whose withdrawal had arrived")
		require(!errors.Is(send.err, ErrCancelled) || t.verb == doProbe || t.verb == doPeek, "a cancelled send is delivered")
	}
	for _, earlier := range w.sends[:send.serial] {
		require(earlier.rank != send.rank || !earlier.due() || !t.wants(earlier), "a message overtakes an earlier one")
	}
	for _, other := range w.receives {
		if other == t && t.verb != doProbe {
			break
		}
		require(!other.openReceive() || !other.wants(send), "passes an open receive that matches the message")
	}
	return send
}

func (w *world) inTransit(from, to int) bool {
	p := w.machines[from].peers[to]
	return len(w.wires[from][to].pieces) > 0 || p != nil && p.first != nil || w.dead[from] && !w.knowsDead(to, from)
}

func (w *world) judgeProbe(t *transfer, status Status, err error) {
	if err == nil || unsuited(err) {
		w.rightfulMessage(t, status)
	} else {
		w.judgeError(t, err)
	}
}

func (w *world) judgeReceive(t *transfer) {
	send := t.partner
	switch {
	case t.err == nil || unsuited(t.err):
		fits := (send.wide == t.wide || send.size == 0) && (t.verb == doRecvNew || send.size <= t.size)
		require(fits == (t.err == nil), "a receive is wrong about whether the message suits it")
		if fits {
			require(bytes.Equal(t.buf[:send.size], send.contents()), "the payload is wrong")
			require(untouched(t.buf[send.size:]), "a receive wrote past the message")
		}
	case errors.Is(t.err, ErrCut):
		require(send != nil && send.err != nil, "a receive is cut though its send was not withdrawn")
	default:
		w.judgeError(t, t.err)
		if send != nil && t.op.id == 0 { // a whole message goes back to the queue
			send.partner, t.partner = nil, nil
		}
		require(t.partner == nil || !errors.Is(t.err, ErrCancelled), "Cancel lost a message")
	}
}

func untouched(buf []byte) bool { return bytes.Count(buf, []byte{0}) == len(buf) }

func (w *world) judgeSend(t *transfer) {
	switch {
	case t.err == nil:
		require(t.verb != doSsend || t.partner != nil, "a synchronous send finished before it was matched")
	case errors.Is(t.err, ErrCut):
		require(t.partner != nil && t.partner.err != nil, "a send is cut though its receive was not withdrawn")
	default:
		w.judgeError(t, t.err)
		require(t.partner == nil || !errors.Is(t.err, ErrCancelled), "a cancelled send is delivered")
	}
}

// judgeError checks that an error has the cause that it names.
func (w *world) judgeError(t *transfer, err error) {
	s := w.spaces[t.space]
	var justified bool
	if failed, ok := errors.AsType[*RankFailedError](err); ok {
		peer := s.members[failed.Rank]
		justified = w.knowsDead(t.rank, peer) && !w.finalized[peer] && (t.peer == peer || t.peer == AnySource)
	} else if left, ok := errors.AsType[*RankLeftError](err); ok {
		peer := s.members[left.Rank]
		justified = s.channels[peer].closed && t.peer == peer && (s.lane != 0 || t.insisted) ||
			w.knowsDead(t.rank, peer) && w.finalized[peer] && (t.peer == peer || t.peer == AnySource)
	} else {
		justified = errors.Is(err, ErrCancelled) && t.cancelled || errors.Is(err, errWithdrawn) && t.forced ||
			errors.Is(err, ErrClosed) && s.channels[t.rank].closed
	}
	if !justified {
		fail("%+v ended without cause: %v", t.action, err)
	}
}

func (w *world) hasDueMessage(t *transfer) bool {
	return slices.ContainsFunc(w.sends, func(send *transfer) bool { return send.due() && t.wants(send) })
}

// judgeQuiet checks that nothing waits in vain, now that no frame is under way.
func (w *world) judgeQuiet() {
	for _, list := range [][]*transfer{w.receives, w.sends} {
		for _, t := range list {
			if t.op == nil {
				continue
			}
			require(t.partner == nil, "hang: a matched operation is unfinished")
			require(!t.cancelled, "hang: a cancellation has no answer")
			require(!w.spaces[t.space].channels[t.rank].closed, "hang: an operation outlives its channel")
			require(t.peer == AnySource || !w.dead[t.peer], "hang: an operation waits for a dead rank")
		}
	}
	for _, t := range w.receives {
		require(t.op == nil || !w.hasDueMessage(t), "hang: all is quiet with a match waiting")
	}
	w.auditQuiet()
}

// judgePeeking checks that Peek, repeated in a quiet world, finds a message if there is one.
func (w *world) judgePeeking(a action) {
	if !w.hasDueMessage(&transfer{action: a}) {
		w.do(a) // whatever it reports is judged
		return
	}
	w.do(a)
	w.settle()
	require(w.peek(a), "Peek does not find a held message")
}

// drain receives every message that is due, and checks that no other is left.
func (w *world) drain() {
	orphans := 0 // each may fail one receive
	for _, t := range w.sends {
		if t.orphaned {
			orphans++
		}
	}
	for _, t := range w.sends {
		for t.due() && !w.dead[t.peer] && !w.spaces[t.space].channels[t.peer].closed {
			w.do(action{verb: doRecvNew, rank: t.peer, peer: t.rank, space: t.space, tag: t.tag, wide: t.wide})
			w.settle()
			if t.due() && w.receives[len(w.receives)-1].partner == nil {
				orphans--
				require(w.dead[t.rank] && orphans >= 0, "a message is lost")
			}
		}
	}
	for _, t := range w.receives {
		require(t.op != nil || w.dead[t.rank] || untouched(t.buf), "a buffer was written after its receive had finished")
	}
	if !slices.Contains(w.dead, true) {
		for _, m := range w.machines {
			require(m.Queued() == 0, "a message is queued that should not exist")
		}
	}
}
