//go:build !race

package biased

// supported says that a plain load and store order memory enough for a lock, apart from the barrier that membarrier makes.
const supported = true

// goroutine returns the address of the runtime's record of the calling goroutine. No two live goroutines have the same.
func goroutine() uintptr
