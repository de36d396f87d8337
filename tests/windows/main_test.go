// Package windows tests shared arrays on real processes.
package windows

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"syscall"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

func TestMain(m *testing.M) {
	harness.Main(m, harness.Programs{
		"store-to-table":    storeToTable,
		"use-closed-buffer": useClosedBuffer,

		"named": holdNamed, "window": holdWindow, "read": readSegment, "survive": surviveLoader,

		"share-index": shareIndex, "follow-index": followIndex, "hold-index": holdIndex, "report-garbage": reportGarbage,
	})
}

// wantError fails the test unless err mentions all the words.
func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Fatalf("got error %v; want one with %q", err, word)
		}
	}
}

// awaitLine returns once the test writes to this program's input, or closes it.
func awaitLine() { _, _ = os.Stdin.Read(make([]byte, 1)) }

func storeFaults[T int64 | byte](data []T) (faulted bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { faulted = recover() != nil }()
	data[0]++
	return false
}

// heldSegments returns the windows and tables that a process ("self", or a pid) holds open.
func heldSegments(process any) (segments []*syscall.Stat_t) {
	fds, _ := filepath.Glob(fmt.Sprintf("/proc/%v/fd/*", process))
	for _, fd := range fds {
		target, _ := os.Readlink(fd)
		var stat syscall.Stat_t
		ours := strings.HasPrefix(target, "/memfd:onecopy-window") || strings.HasPrefix(target, "/memfd:onecopy-table")
		if ours && syscall.Stat(fd, &stat) == nil {
			segments = append(segments, &stat)
		}
	}
	return segments
}

// onlySegment returns the one window or table that a process holds open.
func onlySegment(t *testing.T, process any) *syscall.Stat_t {
	t.Helper()
	segments := heldSegments(process)
	if len(segments) != 1 {
		t.Fatalf("process %v holds %d segments", process, len(segments))
	}
	return segments[0]
}

// limited runs fn under a lower limit on a resource.
func limited(t *testing.T, resource int, limit uint64, fn func()) {
	t.Helper()
	var old syscall.Rlimit
	harness.Check(t, syscall.Getrlimit(resource, &old))
	harness.Check(t, syscall.Setrlimit(resource, &syscall.Rlimit{Cur: limit, Max: old.Max}))
	defer func() { harness.Check(t, syscall.Setrlimit(resource, &old)) }()
	fn()
}

// withSpareDescriptors runs fn with only so many descriptors left to open.
func withSpareDescriptors(t *testing.T, spare int, fn func()) {
	t.Helper()
	limit := 0
	for ; ; limit++ {
		var stat syscall.Stat_t
		if syscall.Fstat(limit, &stat) == nil {
			continue
		}
		spare--
		if spare < 0 {
			break
		}
	}
	limited(t, syscall.RLIMIT_NOFILE, uint64(limit), fn)
}
