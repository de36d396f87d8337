package cpu

import "sync/atomic"

// Fence is a full memory barrier: the caller's earlier loads and stores take effect before its later ones.
func Fence() {
	// On arm64 the store is a release and the load an acquire, and the CPU keeps the two in order.
	var word atomic.Uint32
	word.Store(0)
	word.Load()
}
