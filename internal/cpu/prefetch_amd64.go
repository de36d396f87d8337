package cpu

// PrefetchForWriting starts to take the cache lines of so many bytes away from other CPUs, and does not wait.
//
//go:noescape
func PrefetchForWriting(first *byte, bytes int)

// Prefetch starts to read the cache lines of so many bytes, and does not wait.
//
//go:noescape
func Prefetch(first *byte, bytes int)
