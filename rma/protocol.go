package rma

import (
	"sync"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport"
)

// A rank asks a target's server with ordinary messages, so they are in order, and held back, like any others:
//
//	0      1    2      3        4       8        16      24
//	| call | op | lock | unused | reply | offset | count | payload
//
// Offset and count are in elements. A reply, if one is asked for, is a message with that tag.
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
	// maxPayload lets a request travel whole, and is all the memory that a server needs for one.
	maxPayload = 60 * size.KiB
)

type call uint8

// A call that fetches is answered with the data, or with nothing if the target refuses it.
// The others are answered, if at all, with an outcome.
const (
	callPut call = iota + 1 // offset and count are in bytes, since one element may be longer than a payload
	callGet
	callAccumulate
	callGetAccumulate
	callCompareAndSwap // the payload is the expected value and the new one
	callFlush
	callLock
	callUnlock     // also a flush, and the withdrawal of a callLock that has not been answered
	callOriginGone // from the target itself: the rank in offset has died or closed the window, and holds the lock
)

// updates reports whether the request changes the target's part.
func (h header) updates() bool {
	reads := h.Call == callGet || h.Call == callGetAccumulate && h.Op == reduce.NoOp
	return !reads && !h.synchronizes()
}

// synchronizes reports whether the request moves no data.
func (h header) synchronizes() bool { return h.Call >= callFlush }

// outcome answers a flush, lock or unlock.
type outcome struct {
	Problem       problem
	Rank          int64
	Offset, Count int64
}

type problem int64

const (
	noProblem problem = iota
	outOfRange
	holderFailed
	holderClosed
	withdrawn
)

// The tags of a window's channel.
const (
	tagRequest   = iota
	tagLockAck             // the sender has learnt that it holds the lock
	tagNever               // never sent: a receive of it ends when its source dies or closes the window
	tagWakeLocal = 1 << 24 // plus the rank whose lock the receiver waits for
	tagWakeProxy = 2 << 24 // plus the seat for which the receiver waits
	tagReplies   = 1 << 30 // plus a count
)

// The tags of a window's channel for Post and Complete.
const (
	tagPost     = iota
	tagComplete // plus the rank that calls Complete
)

// nextReplyTag returns a tag for the reply to a call. Those for locks are odd, so that the rank's status can tell them.
func (w *window) nextReplyTag(to call) int32 {
	tag := int32(tagReplies + w.replyCount.Add(2)%tagReplies)
	if to == callLock {
		tag++
	}
	return tag
}

// callOfTag names what a rank waits for. What its server waits for on others' behalf has no name.
func callOfTag(tag int) string {
	switch {
	case tag >= tagWakeLocal && tag < tagWakeProxy, tag >= tagReplies && tag%2 == 1:
		return "Lock"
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

// message is room for a request.
type message struct {
	words [(headerSize + maxPayload) / 8]uint64
}

var messages = sync.Pool{New: func() any { return new(message) }}

func (m *message) header() *header { return &view[header](m.words[:headerSize/8])[0] }
func (m *message) bytes() []byte   { return elem.Bytes(m.words[:]) }

func bytesOf(b []byte) transport.Buffer { return transport.Buffer{Bytes: b, Elem: 1} }

// bufferFor copies a value to memory of its own, for a message that nobody waits for.
func bufferFor[T header | outcome](value T) transport.Buffer { return bytesOf(elem.Bytes([]T{value})) }
