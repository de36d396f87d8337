package mappings

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// pages returns adjacent mappings of one page each, in which a store faults.
func pages(t *testing.T, count int) [][]byte {
	page := os.Getpagesize()
	area, err := unix.Mmap(-1, 0, count*page, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		t.Fatal(err)
	}
	all := make([][]byte, count)
	for i := range all {
		all[i] = area[i*page:][:page]
	}
	t.Cleanup(func() {
		for _, mapping := range all {
			SetClosed(mapping)
			Forget(mapping)
		}
		_ = unix.Munmap(area)
	})
	return all
}

func TestIsReadOnlyFollowsEachMapping(t *testing.T) {
	all := pages(t, 5)
	for _, i := range []int{3, 0, 2, 3} {
		SetReadOnly(all[i])
	}
	SetClosed(all[2])
	for i, want := range []bool{true, false, false, true, false} {
		if first, last := IsReadOnly(all[i]), IsReadOnly(all[i][len(all[i])-1:]); first != want || last != want {
			t.Errorf("page %d: got %v for its first byte and %v for its last", i, first, last)
		}
	}
	if IsReadOnly(all[0][:0]) || IsReadOnly(make([]byte, 1)) {
		t.Error("an empty buffer, or one on the heap, counts as read-only")
	}
}

// storeTo returns what a store that faults writes to standard error.
func storeTo(t *testing.T, target *byte) string {
	file, err := os.CreateTemp(t.TempDir(), "stderr")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	saved, err := unix.Dup(unix.Stderr)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(saved)
	func() {
		defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
		defer func() {
			_ = unix.Dup3(saved, unix.Stderr, 0)
			if _, ok := recover().(runtime.Error); !ok {
				t.Error("the runtime did not see the fault")
			}
		}()
		_ = unix.Dup3(int(file.Fd()), unix.Stderr, 0)
		*target = 1
	}()
	text, err := io.ReadAll(io.NewSectionReader(file, 0, 1<<20))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestAFaultIsExplainedOnlyInARecordedMapping(t *testing.T) {
	if runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64" {
		t.Skip("no handler for this architecture")
	}
	all := pages(t, 6)
	_, file, line, _ := runtime.Caller(0)
	SetReadOnly(all[1])
	SetReadOnly(all[2])
	SetClosed(all[2])
	SetClosed(all[3])
	SetClosed(all[4])
	Forget(all[4])
	for i, want := range []struct{ start, end string }{
		1: {"onecopy: store to a table", fmt.Sprintf("loaded at %s:%d\n", file, line+1)},
		2: {"onecopy: use of a table after Close", fmt.Sprintf("closed at %s:%d\n", file, line+3)},
		3: {"onecopy: use of a window or segment after Close", fmt.Sprintf("closed at %s:%d\n", file, line+4)},
		5: {},
	} {
		for _, offset := range []int{0, len(all[i]) - 1} {
			got := storeTo(t, &all[i][offset])
			if (got == "") != (want.start == "") || !strings.HasPrefix(got, want.start) || !strings.HasSuffix(got, want.end) {
				t.Errorf("page %d, offset %d: got %q; want %q", i, offset, got, want)
			}
		}
	}
	if got := storeTo(t, nil); got != "" {
		t.Errorf("a nil pointer is explained as %q", got)
	}
}

func TestTheRecordOfABufferEndsWithItsMapping(t *testing.T) {
	all := pages(t, 3)
	arena := all[0][:2*len(all[0])]
	forget := SetBufferClosed(all[1])
	SetClosed(arena)
	if IsClosed(all[0]) || !IsClosed(all[1]) {
		t.Error("the arena's record has replaced its buffer's")
	}
	Forget(arena)
	if IsClosed(all[1]) {
		t.Error("the buffer's record outlasts its addresses")
	}
	SetClosed(all[1])
	forget()
	if !IsClosed(all[1]) {
		t.Error("forgetting the buffer has removed a later record at its address")
	}
}

func TestClosingAMappingCopiesNoListOfTheOthers(t *testing.T) {
	all := pages(t, 200)
	random := rand.New(rand.NewPCG(1, 2))
	isClosed := make([]bool, len(all))
	for _, mapping := range all {
		SetClosed(mapping)
	}
	for _, mapping := range all[1:] {
		Forget(mapping)
	}
	isClosed[0] = true
	array := &closed.load()[0]
	for range 2000 {
		i := 1 + random.IntN(len(all)-1)
		if isClosed[i] {
			Forget(all[i])
		} else {
			SetClosed(all[i])
		}
		isClosed[i] = !isClosed[i]
	}
	for i, mapping := range all {
		if IsClosed(mapping) != isClosed[i] {
			t.Errorf("page %d is closed: %v", i, !isClosed[i])
		}
	}
	if &closed.load()[0] != array {
		t.Error("the list has been copied")
	}
}
