//go:build !race

package race

import "os"

// Watch returns the mapping itself without the race detector.
func Watch(_ *os.File, mapping []byte) (watched []byte, unwatch func(), err error) {
	return mapping, func() {}, nil
}

// Part identifies one rank's part of an RMA window. That rank draws it at random, and tells the others.
type Part uint64

// Publish does nothing without the race detector.
func (Part) Publish([]byte) {}

// Unpublish does nothing without the race detector.
func (Part) Unpublish() {}

// Memory returns nil without the race detector.
func (Part) Memory() []byte { return nil }
