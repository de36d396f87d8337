//go:build !amd64 || race

package cpu

// Copy is the built-in copy on this architecture, and under the race detector, which does not see assembly.
func Copy(dst, src []byte) int { return copy(dst, src) }
