package cpu

// PrefetchForWriting starts to take the cache lines of so many bytes away from other CPUs, and does not wait.
//
//go:noescape
func PrefetchForWriting(first *byte, bytes int)
