package readers

import "unsafe"

// goroutineHint returns a number that differs between goroutines, and seldom changes for one: a place on its stack, in units of
// the smallest stack. Go has no cheaper way to tell goroutines or CPUs apart.
func goroutineHint() uintptr {
	const smallestStack = 2048
	var onStack byte
	return uintptr(unsafe.Pointer(&onStack)) / smallestStack
}
