// Package race tells Go's race detector about the synchronization that it cannot see, because it ignores mapped memory
// and raw system calls: a message, or a lock in shared memory, orders one side's earlier stores before the other side's
// later loads. That matters where both sides are in one process, such as the ranks of a test, or a rank and the goroutine
// that serves its RMA window. Without -race the package does nothing.
package race

import (
	"sync"
	"sync/atomic"
)

var inProcess atomic.Bool

// SetInProcess records that the ranks of a job are goroutines of this process, so that the detector sees both sides of
// all their synchronization. From then on, ClockOf returns separate clocks and Watch shows new windows to the detector.
func SetInProcess() {
	if Enabled && !inProcess.Load() {
		inProcess.Store(true)
	}
}

// Release must be called before a frame is sent or a rank ends.
func Release() { Clock{}.Release() }

// Acquire must be called when the program learns of a message or of a rank's end. A link does not call it when it reads
// a frame, because that may be long before the program asks for the message.
func Acquire() { Clock{}.Acquire() }

// Part identifies one rank's part of an RMA window. That rank chooses it at random and tells the others.
type Part uint64

// parts holds the memory of each Part that has been published.
var parts sync.Map

// Publish lets the other ranks of this process find the memory of a part, until Unpublish.
func (p Part) Publish(memory []byte) {
	if inProcess.Load() {
		parts.Store(p, memory)
	}
}

// Unpublish undoes Publish.
func (p Part) Unpublish() { parts.Delete(p) }

// Memory returns the memory that was published for a part, or nil.
func (p Part) Memory() []byte {
	found, _ := parts.Load(p)
	memory, _ := found.([]byte)
	return memory
}
