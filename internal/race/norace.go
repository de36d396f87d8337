//go:build !race

package race

// Enabled reports whether the race detector is built in.
const Enabled = false

// Handover does nothing without the race detector.
func Handover() {}

// ReadBuffer does nothing without the race detector.
func ReadBuffer([]byte) {}

// WriteBuffer does nothing without the race detector.
func WriteBuffer([]byte) {}
