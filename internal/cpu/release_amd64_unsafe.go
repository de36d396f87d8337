//go:build amd64 && !race

package cpu

import (
	"sync/atomic"
	"unsafe"
)

// StoreRelease stores a word after all earlier loads and stores, as C's memory_order_release does. Unlike an atomic Store it
// does not wait for the cache line, and later loads may pass it. On amd64 every plain store is such a store.
func StoreRelease(word *atomic.Uint32, value uint32) { *(*uint32)(unsafe.Pointer(word)) = value }
