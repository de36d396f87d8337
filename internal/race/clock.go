//go:build race

package race

import "hash/maphash"

// Enabled reports whether the race detector is built in.
const Enabled = true

// A Clock orders the accesses of the goroutines that use it, as a mutex does. All messages share the zero Clock.
type Clock struct{ index uint16 }

// Clocks are hashed onto clockWords. Two clocks that share a word can hide a race, but cannot cause a false report.
var (
	clockWords [1 << 16]uint64
	clockSeed  = maphash.MakeSeed()
)

// ClockOf returns the clock for a key. If the ranks are separate processes it returns the zero Clock, because the
// synchronization may then pass through a rank that the detector cannot see.
func ClockOf[Key comparable](key Key) Clock {
	if !inProcess.Load() {
		return Clock{}
	}
	return Clock{uint16(maphash.Comparable(clockSeed, key))}
}

// Release orders the caller's earlier accesses before those that follow a later Acquire.
func (c Clock) Release() { releaseMerge(&clockWords[c.index]) }

// Acquire orders the caller's later accesses after those that came before an earlier Release.
func (c Clock) Acquire() { acquire(&clockWords[c.index]) }
