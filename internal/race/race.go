//go:build race

package race

import (
	"hash/maphash"
	"sync/atomic"
)

// Enabled reports whether the race detector is built in.
const Enabled = true

var inProcess atomic.Bool

// SetInProcess records that the ranks of a job are goroutines of this process, so that the detector sees both ends
// of whatever orders them. From then on new clocks are kept apart, and the detector is shown new windows.
func SetInProcess() {
	if !inProcess.Load() {
		inProcess.Store(true)
	}
}

// A Clock orders the accesses of the goroutines that use it, as a mutex does. The zero Clock is that of all messages.
type Clock struct{ index uint16 }

// clockWords is shared by hash. Two clocks on one word can hide a race, and cannot cause a report.
var (
	clockWords [1 << 16]uint64
	clockSeed  = maphash.MakeSeed()
)

// ClockOf returns the clock that a key names. Where ranks are processes it is the zero Clock,
// since the order may pass through a rank that the detector cannot see.
func ClockOf[Key comparable](key Key) Clock {
	if !inProcess.Load() {
		return Clock{}
	}
	return Clock{uint16(maphash.Comparable(clockSeed, key))}
}

// Release orders the caller's earlier accesses before those that follow a later Acquire.
func (c Clock) Release() { releaseMerge(&clockWords[c.index]) }

// Acquire is the other end of Release.
func (c Clock) Acquire() { acquire(&clockWords[c.index]) }
