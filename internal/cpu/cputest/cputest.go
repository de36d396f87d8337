// Package cputest lets the tests of memory ordering run their goroutines at the same time.
package cputest

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Bind keeps the calling goroutine on the nth of the allowed CPUs, if there are so many. Linux would otherwise leave two
// threads on one CPU for longer than a test takes. The goroutine's thread ends with it.
func Bind(nth int) {
	runtime.LockOSThread()
	var allowed, own unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil || allowed.Count() <= nth {
		return
	}
	for cpu := 0; own.Count() == 0; cpu++ {
		if allowed.IsSet(cpu) && nth == 0 {
			own.Set(cpu)
		} else if allowed.IsSet(cpu) {
			nth--
		}
	}
	_ = unix.SchedSetaffinity(0, &own) // the test is only weaker without it
}
