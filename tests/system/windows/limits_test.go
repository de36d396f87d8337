//go:build system

package windows

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

const cacheWanted = 60 * size.MiB

// testLimit sets a limit of 100 MiB on a job's cgroup, and runs ranks in a child of it, as Slurm does.
func testLimit(t *testing.T, hierarchy, setting string) {
	job := filepath.Join(hierarchy, "job-"+strings.TrimPrefix(setting, "memory."))
	harness.Check(t, os.MkdirAll(job+"/task", 0o755))
	write(t, filepath.Join(job, setting), "100M")
	inJob := func(command []string) []string {
		return append([]string{"sh", "-c", `echo $$ >"$0" && exec "$@"`, job + "/task/cgroup.procs"}, command...)
	}

	wantFromBoth(t, inJob(twoRanks(t, "-each=100")),
		"not enough memory: 200 MiB is wanted", "of the 100 MiB that "+setting+" allows", filepath.Base(job), "the next one works")

	if setting == "memory.max" {
		testValuesUnderLimit(t, inJob)
	}

	// Cache is charged to whoever reads it first.
	write(t, "/proc/sys/vm/drop_caches", "1")
	harness.Succeed(t, inJob(harness.Program("cache", job)))
	wantFromBoth(t, inJob(twoRanks(t, "-each=24")), "written")
}

// fillCache reads the system's programs and libraries until a cgroup holds so much cache that 48 MiB more do not fit.
func fillCache(args []string) error {
	programs, _ := filepath.Glob("/usr/bin/qemu-*")
	libraries, _ := filepath.Glob("/usr/lib/*/*.so.*")
	for _, path := range append(programs, libraries...) {
		if file, err := os.Open(path); err == nil {
			_, _ = io.Copy(io.Discard, file)
			_ = file.Close()
		}
		stat, err := cgroup.Group{Dir: args[0]}.Counters("memory.stat")
		if err != nil || max(stat["inactive_file"]+stat["active_file"], stat["total_inactive_file"]+stat["total_active_file"]) >= cacheWanted {
			return err
		}
	}
	return errors.New("there are too few files to fill the cache")
}

func testSmallDevShm(t *testing.T) {
	harness.Check(t, unix.Mount("shm", "/dev/shm", "tmpfs", 0, "size=64m"))
	defer func() { harness.Check(t, unix.Unmount("/dev/shm", 0)) }()

	wantFromBoth(t, twoRanks(t, "-each=128"), "written")
	wantFromBoth(t, twoRanks(t, "-each=128", "-named"), "wants 256 MiB, but /dev/shm has 64 MiB free", "the next one works")
	wantFromBoth(t, twoRanks(t, "-each=32", "-named"), "written")

	harness.Check(t, os.WriteFile("/dev/shm/filler", make([]byte, 64*size.MiB), 0o644))
	wantFromBoth(t, twoRanks(t, "-each=1", "-named"), "wants 2 MiB, but /dev/shm has 0 B free", "the next one works")
	if left, _ := filepath.Glob("/dev/shm/*"); len(left) != 1 {
		t.Errorf("/dev/shm holds %q", left)
	}
}
