//go:build !race

package race

import "os"

// Enabled reports whether the race detector is built in.
const Enabled = false

// Clock is empty without the race detector.
type Clock struct{}

// ClockOf returns an empty Clock without the race detector.
func ClockOf[Key comparable](Key) Clock { return Clock{} }

// Release does nothing without the race detector.
func (Clock) Release() {}

// Acquire does nothing without the race detector.
func (Clock) Acquire() {}

// ReadBuffer does nothing without the race detector.
func ReadBuffer([]byte) {}

// WriteBuffer does nothing without the race detector.
func WriteBuffer([]byte) {}

// Watch returns the mapping itself without the race detector.
func Watch(_ *os.File, mapping []byte) (watched []byte, unwatch func(), err error) {
	return mapping, func() {}, nil
}
