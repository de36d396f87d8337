package match

import (
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// Op is one send, receive or probe. The machine reuses it after Release.
type Op struct {
	// Generation changes at every Release, so that a stale reference can be told from a live one.
	Generation uint64
	// Waiters are woken when the operation finishes. While there are any, even Release leaves its outcome readable.
	Waiters []Waiter
	// Status and Err are the outcome, once Finished is not 0.
	Status Status
	Err    error
	// Finished is the machine's clock at the finish.
	Finished uint64

	item[Op]
	channel *Channel
	peer    *peer // nil for a wildcard that has matched nothing
	state   opState
	buf     []byte
	elem    elem.Datatype
	id      uint64 // of a message that waits for its receive
	moved   int    // bytes of buf handed to the link, or filled
	parcel  *parcel

	// completions, if not nil, is given index when the operation finishes.
	completions *CompletionQueue
	index       int

	allocate    func(size int) []byte // supplies buf to a receive that has none
	receiving   bool
	synchronous bool
	cancelling  bool
	insistent   bool
	inAwaited   bool // it stands in Machine.awaited, which outlasts Release
	standing    bool // a probe that outlives the call that posted it
	cacheEntry       // of a standing probe
}

// An Op uses the links that its queues leave free for two more chains.
const (
	viaAsking = byFrom // the receives and probes that a starved sender may be asked about
	viaOpen   = byTag  // all of a channel's unfinished operations
)

type opState uint8

const (
	finished  opState = iota
	held              // a send that has no credit
	leaving           // a whole message in the outbox
	announced         // a send whose envelope has gone
	streaming         // an accepted send
	posted            // a receive that has matched nothing
	landing           // a receive into which a whole message is arriving
	accepted          // a receive that has asked for a message's data
	probing           // a probe that has seen nothing
)

func (s opState) sending() bool { return s >= held && s <= streaming }

// Waiter is whoever sleeps until an operation finishes.
type Waiter interface{ Wake() }

// Status describes a message.
type Status struct {
	Source int // the rank that sent it
	Tag    int
	Count  int // its length, in elements
}

// Buffer is the memory of a message.
type Buffer struct {
	Bytes []byte
	// Elem is the bytes in one element. Package comm puts the element's layout above them, from bit 32 on.
	Elem int
}

func (b Buffer) datatype() elem.Datatype { return elem.Datatype(b.Elem) }

// maxSpare bounds the free lists, so that a burst leaves little behind.
const maxSpare = 1024

func pop[T any](spare *[]*T) *T {
	last := len(*spare) - 1
	if last < 0 {
		return new(T)
	}
	taken := (*spare)[last]
	*spare = (*spare)[:last]
	return taken
}

// open starts an operation on a channel.
func (c *Channel) open(k key, buf Buffer) *Op {
	op := pop(&c.machine.spareOps)
	op.key, op.order, op.owner = k, c.machine.tick(), op
	op.channel, op.buf, op.elem = c, buf.Bytes, buf.datatype()
	c.unfinished.push(&op.item, viaOpen)
	return op
}

// finish ends an operation that stands in no queue any more.
func (m *Machine) finish(op *Op, err error) {
	op.channel.unfinished.remove(&op.item, viaOpen)
	switch size := op.Status.Count * op.elem.Size(); {
	case err != nil:
		m.reportPeerError(op, err)
	case op.state.sending():
		note(&m.sent, size)
	case op.receiving:
		note(&m.received, size)
	}
	op.state, op.Err, op.Finished, op.buf = finished, err, m.tick(), nil
	if op.completions != nil {
		op.completions.push(op.index)
	}
	op.wake()
}

// AddWaiter has a waiter woken when an unfinished operation finishes, and has reports show the operation.
func (m *Machine) AddWaiter(op *Op, w Waiter) {
	op.Waiters = append(op.Waiters, w)
	m.noteAwaited(op)
}

func (m *Machine) noteAwaited(op *Op) {
	if !op.inAwaited {
		op.inAwaited = true
		m.awaited = append(m.awaited, op)
	}
}

// pruneAwaited returns the operations for which a caller is blocked, so that slow duties need not visit all that are open.
func (m *Machine) pruneAwaited() []*Op {
	m.awaited = slices.DeleteFunc(m.awaited, func(op *Op) bool {
		op.inAwaited = op.state != finished && (len(op.Waiters) > 0 || op.insistent)
		return !op.inAwaited
	})
	return m.awaited
}

func (op *Op) wake() {
	for _, waiter := range op.Waiters {
		waiter.Wake()
	}
}

// FinishedOp returns an operation that is over before it began.
func (m *Machine) FinishedOp(status Status, err error) *Op {
	op := pop(&m.spareOps)
	op.Status, op.Err, op.Finished = status, err, m.tick()
	return op
}

// Release takes back a finished operation.
func (m *Machine) Release(op *Op) {
	op.Generation++
	if len(op.Waiters) > 0 {
		return
	}
	// Only what the next use does not set: clearing it all would be a good part of a small message's cost.
	op.Finished, op.id, op.moved, op.completions = 0, 0, 0, nil
	op.receiving, op.synchronous, op.cancelling, op.insistent, op.standing = false, false, false, false, false
	if op.channel != nil || op.Err != nil {
		op.Err, op.channel, op.peer, op.allocate = nil, nil, nil, nil
	}
	if len(m.spareOps) < maxSpare {
		m.spareOps = append(m.spareOps, op)
	}
}
