package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

const (
	unifiedMount = "30 20 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"
	hybridMounts = "31 20 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n" +
		"32 20 0:28 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n" +
		"33 20 0:29 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
	containerMount = "33 20 0:29 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
)

func TestLineageListsTheVisibleAncestors(t *testing.T) {
	for _, test := range []struct {
		name, mounts, membership string
		version                  Version
		dirs                     []string // none: not visible
	}{
		{"v2", unifiedMount, "0::/job/task\n", V2, []string{"/sys/fs/cgroup/job/task", "/sys/fs/cgroup/job", "/sys/fs/cgroup"}},
		{"v2 in a cgroup namespace", unifiedMount, "0::/\n", V2, []string{"/sys/fs/cgroup"}},
		{"hybrid", hybridMounts, "4:memory:/job\n1:cpu:/other\n0::/other\n", V1, []string{"/sys/fs/cgroup/memory/job", "/sys/fs/cgroup/memory"}},
		{"v1 in a container", containerMount, "4:memory:/docker/abc/a\n", V1, []string{"/sys/fs/cgroup/memory/a", "/sys/fs/cgroup/memory"}},
		{"a space in the mount point", `30 20 0:26 / /my\040groups rw - cgroup2 none rw` + "\n", "0::/\n", V2, []string{"/my groups"}},
		{"the highest of two mounts", "29 20 0:26 /job /near rw - cgroup2 none rw\n" + unifiedMount, "0::/job\n", V2, []string{"/sys/fs/cgroup/job", "/sys/fs/cgroup"}},
		{"beside the container", containerMount, "4:memory:/docker/abcdef\n", V1, nil},
		{"outside the cgroup namespace", unifiedMount, "0::/../job\n", V2, nil},
		{"mounted from outside the namespace", "30 20 0:26 /.. /sys/fs/cgroup rw - cgroup2 none rw\n", "0::/\n", V2, nil},
		{"nothing mounted", "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n", "0::/\n", V2, nil},
	} {
		t.Run(test.name, func(t *testing.T) {
			root := t.TempDir()
			err := os.CopyFS(root, fstest.MapFS{
				"proc/self/mountinfo": {Data: []byte(test.mounts)},
				"proc/7/cgroup":       {Data: []byte(test.membership)},
			})
			if err != nil {
				t.Fatal(err)
			}
			hierarchy := Hierarchy{ProcRoot: filepath.Join(root, "proc"), MountPrefix: root}
			group, err := hierarchy.Of(7)
			if test.dirs == nil {
				if !errors.Is(err, ErrNotVisible) {
					t.Fatalf("got %+v, %v; want ErrNotVisible", group, err)
				}
				return
			}
			var dirs []string
			for _, g := range group.Lineage() {
				dirs = append(dirs, strings.TrimPrefix(g.Dir, root))
			}
			if err != nil || group.Version != test.version || !slices.Equal(dirs, test.dirs) {
				t.Fatalf("got v%d %q, %v; want v%d %q", group.Version, dirs, err, test.version, test.dirs)
			}
		})
	}
}

func TestValuesKeepAbsentAndUnlimitedApartFromZero(t *testing.T) {
	group := Group{Dir: t.TempDir()}
	err := os.CopyFS(group.Dir, fstest.MapFS{
		"zero": {Data: []byte("0\n")},
		"v2":   {Data: []byte("max\n")},
		"v1":   {Data: []byte("9223372036854771712\n")},
		"junk": {Data: []byte("plenty\n")},
		"stat": {Data: []byte("anon 5\nfile 7\n")},
	})
	if err != nil {
		t.Fatal(err)
	}
	for file, want := range map[string]int64{"zero": 0, "v2": Unlimited, "v1": Unlimited} {
		if got, err := group.Value(file); got != want || err != nil {
			t.Errorf("%s: got %d, %v; want %d", file, got, err, want)
		}
	}
	if _, err := group.Value("absent"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	if _, err := group.Value("junk"); err == nil || !strings.Contains(err.Error(), "junk") {
		t.Errorf("a file of junk gave %v", err)
	}
	if got, err := group.Counters("stat"); err != nil || len(got) != 2 || got["anon"] != 5 || got["file"] != 7 {
		t.Errorf("counters: got %v, %v", got, err)
	}
}

func TestUnmappedPrivateMemoryIsReclaimableOnceItLasts(t *testing.T) {
	group := Group{Version: V2, Dir: t.TempDir()}
	write := func(name, text string) {
		if err := os.WriteFile(filepath.Join(group.Dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("memory.current", "1000\n")
	meter := group.Meter()
	defer meter.Close()
	for _, read := range []struct{ mapped, reclaimable int64 }{{600, 100}, {200, 100}, {200, 500}, {700, 0}, {800, 0}} {
		write("memory.stat", fmt.Sprintf("anon %d\nshmem 250\nfile 250\nswapcached 50\nactive_anon 400\ninactive_anon 600\n", read.mapped))
		if got, err := meter.Usage(); err != nil || got.Reclaimable != read.reclaimable {
			t.Errorf("with %d mapped, got %+v, %v; want %d reclaimable", read.mapped, got, err, read.reclaimable)
		}
	}
}

func TestUsageOnV2(t *testing.T) {
	group := Group{Version: V2, Dir: t.TempDir()}
	err := os.CopyFS(group.Dir, fstest.MapFS{
		"memory.current":      {Data: []byte("1000\n")},
		"memory.swap.current": {Data: []byte("70\n")},
		"memory.stat": {Data: []byte("anon 100\nfile 700\nshmem 200\nunevictable 50\nactive_file 400\n" +
			"kernel 200\nslab_reclaimable 120\nslab_unreclaimable 30\nswapcached 20\n")},
	})
	if err != nil {
		t.Fatal(err)
	}
	got, err := group.Usage()
	if err != nil || got.Reclaimable != 450+120 || got.Kernel != 80 || *got.Swap != 50 || got.Peak != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	if got, err := (Group{Version: V2, Dir: t.TempDir()}).Usage(); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a cgroup without the memory controller gave %+v, %v", got, err)
	}
}
