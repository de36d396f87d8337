package shm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/onecopy-hpc/onecopy/internal/headroom"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Real limits are tested in the guest, which has no swap. All figures here are in MiB.
func TestHeadroomIsThatOfTheTightestLimit(t *testing.T) {
	type files map[string]int
	for _, test := range []struct {
		name      string
		swapFree  int
		cache     int
		files     files
		setting   string
		available int64
	}{
		{"no limit", 0, 0, nil, "", 1000},
		{"no limit, with swap", 500, 0, nil, "", 1500},
		{"an ancestor's limit", 0, 0, files{"v2/job/memory.max": 100, "v2/job/memory.current": 30, "v2/job/task/memory.max": 500}, "memory.max", 70},
		{"the throttling limit", 0, 0, files{"v2/job/memory.max": 200, "v2/job/memory.high": 100}, "memory.high", 100},
		{"over the limit", 0, 0, files{"v2/job/memory.high": 100, "v2/job/memory.current": 110}, "memory.high", 0},
		{"cache", 0, 60, files{"v2/job/memory.max": 100, "v2/job/memory.current": 90}, "memory.max", 70},
		{"swap", 500, 0, files{"v2/job/memory.max": 100}, "memory.max", 600},
		{"limited swap", 500, 0, files{"v2/job/memory.max": 100, "v2/job/task/memory.swap.max": 50, "v2/job/task/memory.swap.current": 20}, "memory.max", 130},
		{"v1 cache", 0, 60, files{"v1/job/memory.limit_in_bytes": 100, "v1/job/memory.usage_in_bytes": 90}, "memory.limit_in_bytes", 70},
		{"v1 memory and swap", 500, 0, files{"v1/job/memory.limit_in_bytes": 100, "v1/job/memory.memsw.limit_in_bytes": 150}, "memory.memsw.limit_in_bytes", 150},
		{"v1 without swapping", 500, 0, files{"v1/job/memory.limit_in_bytes": 100, "v1/job/task/memory.swappiness": 0}, "memory.limit_in_bytes", 100},
	} {
		t.Run(test.name, func(t *testing.T) {
			text := func(format string, values ...any) *fstest.MapFile {
				return &fstest.MapFile{Data: fmt.Appendf(nil, format, values...)}
			}
			half := test.cache * size.MiB / 2
			tree := fstest.MapFS{
				"proc/meminfo":        text("MemTotal: 2048000 kB\nMemAvailable: 1024000 kB\nSwapFree: %d kB\n", test.swapFree*1024),
				"proc/7/cgroup":       text("4:memory:/job/task\n0::/job/task\n"),
				"proc/self/mountinfo": text("30 20 0:26 / /v2 rw - cgroup2 none rw\n"),
				"v2/job/memory.stat":  text("file %d\nshmem 9999999\nactive_file %d\ninactive_file %d\n", 2*half+9999999, half, half),
				"v1/job/memory.stat":  text("active_file 0\ntotal_active_file %d\ntotal_inactive_file %d\n", half, half),
			}
			for name, value := range test.files {
				tree[name] = text("%d\n", value*size.MiB)
				if name[:2] == "v1" {
					tree["proc/self/mountinfo"] = text("30 20 0:26 / /v1 rw - cgroup none rw,memory\n")
				}
			}
			root := t.TempDir()
			check(t, os.CopyFS(root, tree))
			limits := memoryLimits{new(headroom.Find(filepath.Join(root, "proc"), root, 7))}

			// All that is left is too much, since page tables come on top.
			available := int(test.available) * size.MiB
			err := limits.check(max(available, smallestChecked), 0)
			if short, ok := errors.AsType[*HeadroomError](err); !ok || short.Setting != test.setting || short.Available != int64(available) {
				t.Errorf("got %v; want %d MiB left under %q", err, test.available, test.setting)
			}
			check(t, limits.check(available/100*99, 0))
		})
	}
}

func TestSmallReservationsAreCheckedTogether(t *testing.T) {
	root := t.TempDir()
	check(t, os.WriteFile(filepath.Join(root, "meminfo"), []byte("MemTotal: 2048 kB\nMemAvailable: 512 kB\n"), 0o600))
	limits := &memoryLimits{new(headroom.Find(root, root, 7))}
	s, _ := mapped(t, ReadWrite)(Create("test", 4*smallestChecked))
	for i := 1; i <= 5; i++ {
		err := s.checkSmallReservations(limits, smallestChecked/4)
		if _, refused := errors.AsType[*HeadroomError](err); refused != (i >= 4) {
			t.Errorf("reservation %d gave %v", i, err)
		}
	}
}
