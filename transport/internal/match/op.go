package match

import (
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/strided"
)

// Op is one send, receive or probe: the machine's side of an MPI request. The machine reuses an Op after Release.
type Op struct {
	// Generation changes at every Release, so that a stale reference can be told from a live one.
	Generation uint64
	// Waiters are woken when the operation finishes. While there are any, Release leaves Status and Err readable.
	Waiters []Waiter
	// Status and Err are the outcome, once Finished is not 0.
	Status Status
	Err    error
	// Finished is the machine's clock when the operation finished, or 0 while it is in progress.
	Finished uint64

	item[Op]
	channel *Channel
	peer    *peer // nil for a wildcard that has matched nothing
	state   opState
	buf     []byte
	cursor  *strided.Cursor // nil unless the data is a subarray with gaps (subarray.go)
	elem    elem.Datatype
	id      uint64       // the Frame.ID of a rendezvous or synchronous message, or 0
	moved   int          // the bytes of buf that have been queued for the link, or received
	queued  *queuedFrame // the frame in the peer's send queue that refers to buf, or nil

	// If completions is not nil, index is pushed to it when the operation finishes.
	completions *CompletionQueue
	index       int

	allocate           func(size int) []byte // supplies buf to a receive that was started without one
	receiving          bool
	synchronous        bool
	exposed            bool // the receiver may fetch buf
	cancelling         bool // Cancel was called, and the peer has yet to reply
	failOnPeerClose    bool // see Machine.FailOnPeerClose
	inAwaited          bool // the Op is in Machine.awaited; Release does not reset this
	background         bool // a probe that Iprobe has left posted
	reportedAsSubarray bool
	cacheEntry         // for a background probe

	runner Runner // of an unfinished generalized request
}

// Only the posted-receive and probe queues index an Op, and only by byBoth. That leaves two pairs of links for other
// lists.
const (
	viaPosted     = byFrom // a postedList
	viaUnfinished = byTag  // Channel.unfinished
)

// opState is an operation's place in the protocol. An operation may finish from any state. Otherwise:
//
//	eager send:          held -> sendingEager
//	synchronous eager:   held -> awaitingMatch
//	rendezvous send:     held -> awaitingCTS -> sendingData
//	fetched send:        held -> awaitingCTS
//	offered send:        held -> sendingData
//	eager receive:       posted -> receivingEager
//	rendezvous receive:  posted -> receivingData
//
// The fast paths, and a receive that finds its message in the unexpected queue, skip the first state.
// A generalized request has the state finished throughout.
type opState uint8

const (
	finished       opState = iota
	held                   // a send that waits for credit
	sendingEager           // an eager send whose frame is in the send queue
	awaitingMatch          // a synchronous send that has gone eagerly, and finishes at the FIN
	awaitingCTS            // a send whose RTS has been sent
	sendingData            // a send that has received its CTS, and finishes at the FIN
	posted                 // a receive that has not matched yet
	receivingEager         // a receive into which an eager message is arriving in pieces
	receivingData          // a receive that has sent its CTS, or has deferred its fetch
	probing                // a probe that has not matched yet
)

func (s opState) sending() bool { return s >= held && s <= sendingData }

// awaitsReceive reports whether a send has gone to its receiver, and no receive is known to have matched it.
func (s opState) awaitsReceive() bool { return s == awaitingMatch || s == awaitingCTS }

// Waiter is a caller that sleeps until an operation finishes. The machine calls Wake, which must not call back.
type Waiter interface{ Wake() }

// Status describes a message.
type Status struct {
	Source int // the rank that sent it
	Tag    int
	Count  int // its length, in elements
	// Datatype is the type of those elements. Only a probe for any datatype sets it.
	Datatype elem.Datatype
}

// Buffer is the memory of a message.
type Buffer struct {
	Bytes []byte
	// Elem is an elem.Datatype: the size of one element in bytes, and from bit 32 on the layout that package comm
	// adds.
	Elem int
}

func (b Buffer) datatype() elem.Datatype { return elem.Datatype(b.Elem) }

// maxFreeList bounds the free lists, so that a burst of operations leaves little memory behind.
const maxFreeList = 1024

// takeFree takes an object from a free list, or allocates one.
func takeFree[T any](free *[]*T) *T {
	last := len(*free) - 1
	if last < 0 {
		return new(T)
	}
	taken := (*free)[last]
	*free = (*free)[:last]
	return taken
}

// newOp starts an operation on the channel. The caller sets its state.
func (c *Channel) newOp(k key, buf Buffer) *Op {
	op := takeFree(&c.machine.freeOps)
	op.key, op.order, op.owner = k, c.machine.tick(), op
	op.channel, op.buf, op.elem = c, buf.Bytes, buf.datatype()
	c.unfinished.push(&op.item, viaUnfinished)
	return op
}

// finish completes an operation and wakes its waiters. The caller has removed the operation from every queue.
func (m *Machine) finish(op *Op, err error) {
	op.channel.unfinished.remove(&op.item, viaUnfinished)
	switch size := op.Status.Count * op.elem.Size(); {
	case err != nil:
		m.reportPeerError(op, err)
	case op.state.sending():
		addTraffic(&m.sent, size)
	case op.receiving:
		addTraffic(&m.received, size)
	}
	if op.cursor != nil {
		m.releaseCursor(op)
	}
	op.state, op.buf = finished, nil
	m.complete(op, err)
}

// complete makes an operation's outcome known to those who wait for it.
func (m *Machine) complete(op *Op, err error) {
	op.Err, op.Finished = err, m.tick()
	if q := op.completions; q != nil {
		q.indices = append(q.indices, op.index)
	}
	op.wake()
}

// AddWaiter registers w to be woken when op finishes, and makes Report list op. The operation must be unfinished.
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

// pruneAwaited returns the operations on which a caller is blocked, and drops the others from the list. Housekeeping
// walks this short list, so its cost does not grow with the number of unfinished operations.
func (m *Machine) pruneAwaited() []*Op {
	m.awaited = slices.DeleteFunc(m.awaited, func(op *Op) bool {
		op.inAwaited = op.state != finished && (len(op.Waiters) > 0 || op.failOnPeerClose)
		return !op.inAwaited
	})
	return m.awaited
}

func (op *Op) wake() {
	for _, waiter := range op.Waiters {
		waiter.Wake()
	}
}

// FinishedOp returns an operation that has already finished with the given outcome.
func (m *Machine) FinishedOp(status Status, err error) *Op {
	op := takeFree(&m.freeOps)
	op.Status, op.Err, op.Finished = status, err, m.tick()
	return op
}

// Release returns a finished operation to the machine for reuse.
func (m *Machine) Release(op *Op) {
	op.Generation++
	if len(op.Waiters) > 0 {
		return
	}
	// Reset only the fields that the next use does not set. Clearing the whole Op would be a good part of a small
	// message's cost.
	op.Finished, op.id, op.moved, op.completions = 0, 0, 0, nil
	op.receiving, op.synchronous, op.cancelling, op.failOnPeerClose, op.background = false, false, false, false, false
	op.reportedAsSubarray = false
	if op.channel != nil || op.Err != nil {
		op.Err, op.channel, op.peer, op.allocate = nil, nil, nil, nil
	}
	if len(m.freeOps) < maxFreeList {
		m.freeOps = append(m.freeOps, op)
	}
}

// IsLarge reports whether the operation's buffer is larger than the default eager limit.
func (op *Op) IsLarge() bool {
	return op.channel != nil && len(op.buf) > op.channel.machine.tuning.eagerLimit
}

// Peer returns the peer that the operation waits for. It reports false for a wildcard that has not matched yet.
func (op *Op) Peer() (peer int, known bool) {
	if op.peer == nil {
		return 0, false
	}
	return int(op.peer.id), true
}

// Lane returns the lane of the operation's channel. It reports false for an operation from FinishedOp.
func (op *Op) Lane() (int, bool) {
	if op.channel == nil {
		return 0, false
	}
	return int(op.channel.lane), true
}
