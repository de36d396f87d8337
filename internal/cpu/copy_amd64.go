//go:build !race

package cpu

import "golang.org/x/sys/cpu"

// minStringCopy is the length from which REP MOVSB makes up for the time that it takes to start.
const minStringCopy = 2048

// Copy is the built-in copy for slices that do not overlap, one of which another CPU may have in its cache.
//
// It uses REP MOVSB where the CPU has a fast one, as the kernel and glibc do. Go's memmove uses vector moves on AMD's CPUs,
// which take up to 2.7 times as long for such cache lines. A goroutine cannot be preempted during the copy.
func Copy(dst, src []byte) int {
	n := min(len(dst), len(src))
	if n < minStringCopy || !cpu.X86.HasERMS {
		return copy(dst, src)
	}
	repMovsb(&dst[0], &src[0], n)
	return n
}

//go:noescape
func repMovsb(dst, src *byte, bytes int)
