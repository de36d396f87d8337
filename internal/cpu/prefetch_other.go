//go:build !amd64

package cpu

// PrefetchForWriting does nothing on this architecture.
func PrefetchForWriting(*byte, int) {}

// Prefetch does nothing on this architecture.
func Prefetch(*byte, int) {}
