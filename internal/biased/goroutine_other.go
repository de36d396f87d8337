//go:build !amd64 || race

package biased

// supported is false on this architecture, and under the race detector, which has to see every lock.
const supported = false

func goroutine() uintptr { return 0 }
