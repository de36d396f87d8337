package callsite

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

func inLibrary(function string) bool { return strings.Contains(function, ".library") }

// libraryInlined is small enough to be inlined, so that it shares a frame with its caller.
func libraryInlined(depth int) string { return libraryNested(depth) }

func libraryNested(depth int) string {
	if depth == 0 {
		return Find(inLibrary)
	}
	return libraryInlined(depth - 1)
}

func here() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf(" at %s:%d", file, line)
}

func TestTheSiteIsTheCallersLineAtAnyDepth(t *testing.T) {
	for depth := range 40 {
		if got, want := libraryInlined(depth), here(); got != want {
			t.Errorf("at depth %d, got %q, want %q", depth, got, want)
		}
		if got, want := libraryNested(depth), here(); got != want {
			t.Errorf("at depth %d, got %q, want %q", depth, got, want)
		}
	}
	if got := Find(func(string) bool { return true }); got != "" {
		t.Errorf("with every function skipped, got %q", got)
	}
}
