package match

import (
	"bytes"
	"errors"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/strided"
)

var errWithdrawn = errors.New("withdrawn by the test")

// transfer is the test's record of a send, receive or probe.
type transfer struct {
	action
	serial  int
	id      uint64 // by which frames name a send
	op      *Op    // nil once it has finished
	buf     []byte
	layout  *strided.Layout // nil unless the data is a subarray of buf
	err     error
	partner *transfer // what it has matched

	cancelled, withdrawn, failsOnClose bool
	eager                              bool // a receive into which an eager message was arriving in pieces
	orphaned                           bool // a send whose rank died before all of it was sure to have left
}

func (t *transfer) count() int { return t.size / t.elem() }

func (t *transfer) contents() []byte {
	data := make([]byte, t.size)
	for i := range data {
		data[i] = byte(t.serial*37 + i + i>>8 + 1)
	}
	return data
}

// spread makes the data a subarray: the second column of a matrix of two columns.
func (t *transfer) spread() {
	rows := len(t.buf) / t.elem()
	layout, _ := strided.Describe(strided.Subarray{Shape: []int{rows, 2}, Start: []int{0, 1}, Size: []int{rows, 1}}, t.elem())
	array := make([]byte, 2*len(t.buf))
	layout.Unpack(array, t.buf, 0)
	t.buf, t.layout = array, &layout
}

// received returns the data of a receive. What lies in the gaps of a subarray comes last.
func (t *transfer) received() []byte {
	if t.layout == nil {
		return t.buf
	}
	packed, gaps := make([]byte, t.layout.Size()), slices.Clone(t.buf)
	t.layout.Unpack(gaps, packed, 0)
	t.layout.Pack(packed, t.buf, 0)
	return append(packed, gaps...)
}

// wants reports whether a receive or probe matches a send.
func (t *transfer) wants(send *transfer) bool {
	return t.space == send.space && t.rank == send.peer &&
		(t.peer == AnySource || t.peer == send.rank) && (t.tag == AnyTag || t.tag == send.tag)
}

// due reports whether a send has yet to be received, so that no later message may overtake it.
func (t *transfer) due() bool {
	return t.partner == nil && t.err == nil && !t.orphaned && (!t.cancelled || t.op == nil)
}

func (t *transfer) openReceive() bool { return t.op != nil && t.partner == nil && t.verb != doProbe }

// findSend returns the send with this envelope, or nil. No two sends of a world have the same one.
func (w *world) findSend(space, from, to, tag, count int) *transfer {
	for _, t := range w.sends {
		if t.space == space && t.rank == from && t.peer == to && t.tag == tag && t.count() == count {
			return t
		}
	}
	return nil
}

// isMismatch reports whether a receive or probe failed because the message was too long or of another element size.
func isMismatch(err error) bool {
	_, truncated := errors.AsType[*TruncatedError](err)
	_, wrongElements := errors.AsType[*ElementSizeError](err)
	return truncated || wrongElements
}

// check verifies what the last step has done to the operations of the rank that took the step.
func (w *world) check(rank int) {
	w.checkFailed(rank)
	for _, t := range w.receives {
		if t.rank != rank || t.op == nil {
			continue
		}
		op := t.op
		bound := op.state == receivingEager || op.state == receivingData || op.state == finished && (op.Err == nil || isMismatch(op.Err) || errors.Is(op.Err, ErrCut))
		t.eager = t.eager || op.state == receivingEager
		if bound && t.partner == nil && t.verb != doProbe {
			t.partner = w.checkMatch(t, op.Status)
			t.partner.partner = t
		}
		if op.state != finished {
			continue
		}
		t.err = op.Err
		if t.verb == doProbe {
			w.checkProbe(t, op.Status, op.Err)
		} else {
			w.checkReceive(t)
		}
		w.release(t)
	}
	for _, t := range w.sends {
		if t.rank == rank && t.op != nil && t.op.state == finished {
			t.err = t.op.Err
			w.checkSend(t)
			w.release(t)
		}
	}
}

// checkFailed verifies that each open group lists exactly the failures that its machine knows of.
func (w *world) checkFailed(rank int) {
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
			require(c.group.HasFailed(member) == failed, "a group is wrong about a member's failure")
		}
		require(slices.Equal(c.group.Failed(), want), "a group's list of the dead is wrong")
	}
}

// release clears the buffer, so that a late read by the machine shows as a wrong payload, and releases the operation.
func (w *world) release(t *transfer) {
	clear(t.buf)
	w.machines[t.rank].Release(t.op)
	t.op = nil
}

// checkMatch returns the send that a status describes, and verifies MPI's two ordering rules for the match.
func (w *world) checkMatch(t *transfer, status Status) *transfer {
	send := w.findSend(t.space, w.spaces[t.space].members[status.Source], t.rank, status.Tag, status.Count)
	require(send != nil && t.wants(send), "found a message that nobody sent, or that does not match")
	require(send.partner == nil, "found a message that is received already")
	if send.err != nil {
		require(w.inTransit(send.rank, send.peer), "found a message whose withdrawal had arrived")
		require(!errors.Is(send.err, ErrCancelled) || t.verb == doProbe || t.verb == doIprobe, "a cancelled send is delivered")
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
	return len(w.wires[from][to].pieces) > 0 || p != nil && p.queueHead != nil || w.dead[from] && !w.knowsDead(to, from)
}

func (w *world) checkProbe(t *transfer, status Status, err error) {
	if err == nil || isMismatch(err) {
		w.checkMatch(t, status)
	} else {
		w.checkError(t, err)
	}
}

func (w *world) checkReceive(t *transfer) {
	send := t.partner
	switch {
	case t.err == nil || isMismatch(t.err):
		fits := (send.wide == t.wide || send.size == 0) && (t.verb == doRecvNew || send.size <= t.size)
		require(fits == (t.err == nil), "a receive is wrong about whether the message suits it")
		if fits {
			data := t.received()
			require(bytes.Equal(data[:send.size], send.contents()), "the payload is wrong")
			require(untouched(data[send.size:]), "a receive wrote past the message")
			require(!errors.Is(send.err, errWithdrawn), "a withdrawn send has failed, but is received")
		}
	case errors.Is(t.err, ErrCut):
		require(send != nil && send.err != nil, "a receive is cut though its send was not withdrawn")
	default:
		w.checkError(t, t.err)
		if send != nil && t.eager { // an eager message goes back to the unexpected queue
			send.partner, t.partner = nil, nil
		}
		require(t.partner == nil || !errors.Is(t.err, ErrCancelled), "Cancel lost a message")
	}
}

func untouched(buf []byte) bool { return bytes.Count(buf, []byte{0}) == len(buf) }

func (w *world) checkSend(t *transfer) {
	switch {
	case t.err == nil:
		require(t.verb != doSsend || t.partner != nil, "a synchronous send finished before it was matched")
	case errors.Is(t.err, ErrCut):
		require(t.partner != nil && t.partner.err != nil, "a send is cut though its receive was not withdrawn")
	default:
		w.checkError(t, t.err)
		require(t.partner == nil || !errors.Is(t.err, ErrCancelled), "a cancelled send is delivered")
		received := t.partner != nil && t.partner.op == nil && t.partner.err == nil && !w.dead[t.peer]
		require(!received || !errors.Is(t.err, errWithdrawn), "a send that was received has failed when it was withdrawn")
	}
}

// checkError checks that an error has the cause that it names.
func (w *world) checkError(t *transfer, err error) {
	s := w.spaces[t.space]
	var justified bool
	if failed, ok := errors.AsType[*RankFailedError](err); ok {
		peer := s.members[failed.Rank]
		justified = w.knowsDead(t.rank, peer) && !w.finalized[peer] && (t.peer == peer || t.peer == AnySource)
	} else if left, ok := errors.AsType[*RankLeftError](err); ok {
		peer := s.members[left.Rank]
		justified = s.channels[peer].closed && t.peer == peer && (s.lane != 0 || t.failsOnClose) ||
			w.knowsDead(t.rank, peer) && w.finalized[peer] && (t.peer == peer || t.peer == AnySource)
	} else {
		justified = errors.Is(err, ErrCancelled) && t.cancelled || errors.Is(err, errWithdrawn) && t.withdrawn ||
			errors.Is(err, ErrClosed) && s.channels[t.rank].closed
	}
	if !justified {
		fail("%+v ended without cause: %v", t.action, err)
	}
}

func (w *world) hasDueMessage(t *transfer) bool {
	return slices.ContainsFunc(w.sends, func(send *transfer) bool { return send.due() && t.wants(send) })
}

// checkQuiet verifies that no operation hangs, now that no frame is in flight.
func (w *world) checkQuiet() {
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

// checkIprobe verifies that a second Iprobe in a quiet world finds a matching message if there is one.
func (w *world) checkIprobe(a action) {
	if !w.hasDueMessage(&transfer{action: a}) {
		w.do(a) // checks whatever the Iprobe reports
		return
	}
	w.do(a)
	w.runUntilQuiet()
	require(w.iprobe(a), "Iprobe does not find a held message")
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
			w.runUntilQuiet()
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
