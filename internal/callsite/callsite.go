// Package callsite finds the line of the user's program that an error message should point to.
package callsite

import (
	"fmt"
	"runtime"
	"sync"
)

// site is what a return address stands for.
type site struct{ function, at string }

// sites holds a site for each return address that Find has seen, since looking one up takes about as long as a system call.
var sites sync.Map

// Find returns " at FILE:LINE" for the innermost function on the stack that skip does not reject, or "" if there is
// none. The search starts above the function that calls Find.
func Find(skip func(function string) bool) string {
	const ownFrames = 3 // Callers, Find and its caller
	var callers [8]uintptr
	for depth, count := ownFrames, len(callers); count == len(callers); depth += count {
		count = runtime.Callers(depth, callers[:])
		for _, address := range callers[:count] {
			if s := siteOf(address); !skip(s.function) {
				return s.at
			}
		}
	}
	return ""
}

func siteOf(address uintptr) site {
	known, _ := sites.Load(address)
	s, found := known.(site)
	if !found {
		frame, _ := runtime.CallersFrames([]uintptr{address}).Next()
		s = site{frame.Function, fmt.Sprintf(" at %s:%d", frame.File, frame.Line)}
		sites.Store(address, s)
	}
	return s
}
