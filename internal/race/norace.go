//go:build !race

package race

// Enabled reports whether the race detector is built in.
const Enabled = false

// SetInProcess does nothing without the race detector.
func SetInProcess() {}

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
