// Package callsite finds the line of the user's program that an error message should point to.
package callsite

import (
	"fmt"
	"runtime"
)

// Find returns " at FILE:LINE" for the innermost function on the stack that skip does not reject, or "" if there is
// none. The search starts above the function that calls Find.
func Find(skip func(function string) bool) string {
	const ownFrames = 3 // Callers, Find and its caller
	callers := make([]uintptr, 32)
	frames := runtime.CallersFrames(callers[:runtime.Callers(ownFrames, callers)])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if !skip(frame.Function) {
			return fmt.Sprintf(" at %s:%d", frame.File, frame.Line)
		}
	}
	return ""
}
