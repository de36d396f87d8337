//go:build race

package race

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
)

var inProcess atomic.Bool

// SetInProcess records that the ranks of a job are goroutines of this process, so that the detector sees both ends
// of whatever orders them. From then on it is shown the memory of new windows.
func SetInProcess() {
	if !inProcess.Load() {
		inProcess.Store(true)
	}
}

// Part identifies one rank's part of an RMA window. That rank draws it at random, and tells the others.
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

// Memory returns what has been published for a part, or nil.
func (p Part) Memory() []byte {
	found, _ := parts.Load(p)
	memory, _ := found.([]byte)
	return memory
}

// A Clock orders the accesses of the goroutines that use it, as a mutex does. It stands in for a word of shared memory.
// The zero Clock is the one that Handover uses.
type Clock struct{ word *uint64 }

// clockWords is shared by hash. Two clocks on one word can hide a race, and cannot cause a report.
var (
	clockWords [1 << 16]uint64
	clockSeed  = maphash.MakeSeed()
)

// Clock returns one of a part's clocks, which are told apart by any number.
// Where ranks are processes it is the zero Clock, since the order may pass through a rank that the detector cannot see.
func (p Part) Clock(number int) Clock {
	if !inProcess.Load() {
		return Clock{}
	}
	type key struct {
		part   Part
		number int
	}
	return Clock{&clockWords[maphash.Comparable(clockSeed, key{p, number})%uint64(len(clockWords))]}
}

// Release orders the caller's earlier accesses before those that follow a later Acquire.
func (c Clock) Release() {
	if c.word == nil {
		Handover()
	} else {
		releaseMerge(c.word)
	}
}

// Acquire is the other end of Release.
func (c Clock) Acquire() {
	if c.word == nil {
		Handover()
	} else {
		acquire(c.word)
	}
}
