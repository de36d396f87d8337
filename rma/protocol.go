package rma

import (
	"sync"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport"
)

// header starts every request to a target's server. Requests are ordinary messages, so they arrive in order and are
// subject to flow control. In bytes:
//
//	0      1    2      3        4       8        16      24
//	| call | op | lock | unused | reply | offset | count | payload
//
// Offset and Count are in elements, except where a call says otherwise. If Reply is not 0, the server answers with a
// message that has Reply as its tag, except to a callPutLarge.
type header struct {
	Call          call
	Op            reduce.Kind
	Lock          LockKind
	_             byte
	Reply         int32 // 0 for none
	Offset, Count int64
}

const (
	headerSize = 24
	// maxPayload keeps a request within the limit of the eager protocol, and bounds the server's receive buffer.
	maxPayload = 60 * size.KiB
	// minLargePut is the size from which the copies of a Put in pieces cost more than the round trips of a rendezvous.
	minLargePut = 256 * size.KiB
)

// call is the kind of a request.
type call uint8

// A call that fetches is answered with the data, or with an empty message if the target refuses it. The other calls are
// answered with an outcome, if they ask for a reply.
const (
	callPut      call = iota + 1 // offset and count are in bytes, since one element may be longer than a payload
	callPutLarge                 // like callPut, but the data follows in a message of its own, whose tag is Reply
	callGet
	callPutSubarray // the payload is a strided.Layout and a piece of its packed form. Offset is that of its array, and count that of the piece, in bytes
	callGetSubarray // the payload is a strided.Layout, and offset is that of its array, in bytes
	callAccumulate
	callGetAccumulate
	callCompareAndSwap // the payload is the expected value and the new one
	callFlush
	callLock
	callTryLock    // like callLock, but the outcome is withdrawn unless the lock is free
	callUnlock     // also acts as a flush, and withdraws a callLock that has not been granted
	callEndPut     // ends the receive of a callPutLarge that the origin has given up, whose tag is in Offset
	callOriginGone // from a lock proxy to its own server: the lock's holder, in Offset, has died or closed the window

	calls = 16 // a power of two above all calls
)

// updates reports whether the request changes the target's part.
func (h header) updates() bool {
	reads := h.Call == callGet || h.Call == callGetSubarray || h.Call == callGetAccumulate && h.Op == reduce.NoOp
	return !reads && !h.synchronizes()
}

// synchronizes reports whether the request moves no data.
func (h header) synchronizes() bool { return h.Call >= callFlush }

// outcome is the reply to a flush, lock or unlock.
type outcome struct {
	Problem       problem
	Rank          int64 // the holder, for holderFailed and holderClosed
	Offset, Count int64 // of the refused update, for outOfRange
}

type problem int64

const (
	noProblem    problem = iota
	outOfRange           // the server has refused an update since the origin's last flush
	holderFailed         // a rank died holding the lock
	holderClosed         // a rank closed the window holding the lock
	withdrawn            // the lock request ended before it was granted
)

// The tags of a window's channel.
const (
	tagRequest   = iota    // from an origin to a server
	tagLockAck             // from an origin to its lock proxy: the grant has arrived
	tagNever               // never sent: a receive of it ends when its source dies or closes the window
	tagWakeLocal = 1 << 24 // wakes a local peer that waits for a lock; plus the lock's target
	tagWakeProxy = 2 << 24 // wakes a lock proxy; plus the proxy's slot
	tagReplies   = 1 << 30 // plus a count
)

// The tags of a window's channel for Post and Complete.
const (
	tagPost     = iota
	tagComplete // plus the rank that calls Complete
)

// nextReplyTag returns a fresh tag for the reply to a call. Its lowest bits are the call, for callOfTag.
func (w *window) nextReplyTag(to call) int32 {
	return int32(tagReplies + w.replyCount.Add(calls)%tagReplies + uint32(to))
}

// callOfTag names the call that waits for a tag, for the rank's status page. The waits of the server and of lock
// proxies get no name, because they are not the program's.
func callOfTag(tag int) string {
	switch {
	case tag >= tagWakeLocal && tag < tagWakeProxy, tag >= tagReplies && (call(tag%calls) == callLock || call(tag%calls) == callTryLock):
		return "Lock"
	case tag >= tagReplies && call(tag%calls) == callPutLarge:
		return "Put"
	case tag >= tagReplies && call(tag%calls) == callGetSubarray:
		return "GetSubarray"
	case tag >= tagReplies:
		return "Get or Flush"
	}
	return ""
}

// callOfActiveTag is callOfTag for the channel of Post and Complete.
func (w *window) callOfActiveTag(tag int) string {
	switch tag {
	case tagPost:
		return "Start"
	case tagComplete + w.rank:
		return "Complete"
	}
	return "Wait"
}

// message is an aligned buffer for the longest request.
type message struct {
	words [(headerSize + maxPayload) / 8]uint64
}

var messages = sync.Pool{New: func() any { return new(message) }}

func (m *message) header() *header { return &view[header](m.words[:headerSize/8])[0] }
func (m *message) bytes() []byte   { return elem.Bytes(m.words[:]) }

// sendAsync starts a send on the window's channel for which nobody waits.
func (w *window) sendAsync(buffer transport.Buffer, rank, tag int) {
	w.channel.Isend(buffer, rank, tag, transport.Standard)
}

func bytesOf(b []byte) transport.Buffer { return transport.Buffer{Bytes: b, Elem: 1} }

// bufferFor copies a value to the heap, for a send that outlives its caller.
func bufferFor[T header | outcome](value T) transport.Buffer { return bytesOf(elem.Bytes([]T{value})) }
