//go:build !amd64 || race

package cpu

import "sync/atomic"

// StoreRelease is an atomic Store on this architecture, and under the race detector.
func StoreRelease(word *atomic.Uint32, value uint32) { word.Store(value) }
