package procfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// dirWith returns a new directory that holds one file.
func dirWith(t *testing.T, name, text string) string {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestBufferGrowsUpToTheLimit(t *testing.T) {
	text := strings.Repeat("0123456789", 10)
	path := dirWith(t, "file", text) + "/file"
	for _, limit := range []int{3, 4, 50, 100, 1000} {
		buffer := make(Buffer, 4)
		if got, err := buffer.ReadFile(path, limit); err != nil || string(got) != text[:min(limit, len(text))] {
			t.Errorf("limit %d: got %q, %v", limit, got, err)
		}
	}
}

func TestOnlyASleepingProcessWithOneThreadIsAsleep(t *testing.T) {
	buffer := make(Buffer, 64)
	for text, want := range map[string]bool{
		"State:\tS (sleeping)\nThreads:\t1\n":   true,
		"State:\tS (sleeping)\nThreads:\t2\n":   false,
		"State:\tR (running)\nThreads:\t1\n":    false,
		"State:\tD (disk sleep)\nThreads:\t1\n": false,
	} {
		if got, err := buffer.ReadStatus(dirWith(t, "status", text)); err != nil || got.Asleep != want {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func TestMeminfoMatchesWholeKeys(t *testing.T) {
	info := Meminfo("MemTotal: 1 kB\nSwapCached: 2 kB\nCached:    4 kB\nActive(anon): 8 kB\nActive: 16 kB\n")
	if got := info.Sum("MemTotal", "Cached", "Active", "Absent"); got != 21<<10 {
		t.Errorf("got %d bytes, want 21 KiB", got)
	}
}
