package sharedbuf

import (
	"sync/atomic"
	"unsafe"
)

// CloseCount is the sequence number of a seqlock, for a file whose buffers are freed one by one. A Ref holds its value at
// the time of Locate, and Read fails once it has changed. Otherwise a receiver would take the zeros of a freed buffer for
// the message. The count is never 0.
type CloseCount struct {
	own    atomic.Uint32  // for Locate, which may run while the file is unmapped
	shared *atomic.Uint32 // for Read, in the file
}

// NewCloseCount starts a count in the last page of a file, which must be reserved and hold no buffer.
func NewCloseCount(mapping []byte) *CloseCount {
	c := &CloseCount{shared: countIn(mapping)}
	c.Increment()
	return c
}

// Increment must be called after mappings.SetBufferClosed, and before the buffer's pages are freed. Calls must not overlap.
func (c *CloseCount) Increment() {
	next := max(1, c.own.Load()+1)
	c.shared.Store(next) // sync: buffer-closed
	c.own.Store(next)
}

// countIn returns the last word of a file's mapping.
func countIn(mapping []byte) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer(&mapping[len(mapping)-4]))
}
