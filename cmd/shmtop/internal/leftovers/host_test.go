package leftovers

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// host has real files and segments. Its cgroups are plain directories, whose counters it keeps as the kernel would.
type host struct {
	t       testing.TB
	node    *Node
	cgroups *cgroup.Hierarchy
	uid     int
	total   int64
}

type job struct {
	*host
	*Tracker
	charge int64
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ownSegments leaves out the segments of other tests.
func ownSegments() []object {
	return slices.DeleteFunc(listSysV(), func(segment object) bool { return segment.creator != os.Getpid() })
}

func newHost(t testing.TB) *host {
	dir, err := os.MkdirTemp(sharedDir, "leftovers-test-")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	h := &host{t: t, node: &Node{dir: dir, listSegments: ownSegments}, cgroups: &cgroup.Hierarchy{CgroupRoot: t.TempDir()}, uid: os.Geteuid()}
	if h.uid == 0 {
		h.uid = 1_000_000 + os.Getpid() // a user who has no process
	}
	check(t, os.WriteFile(h.cgroups.CgroupRoot+"/cgroup.controllers", []byte("memory\n"), 0o644))
	h.setCharge("/slurm", 0)
	return h
}

func (h *host) setCharge(group string, bytes int64) {
	dir := h.cgroups.CgroupRoot + group
	check(h.t, os.MkdirAll(dir, 0o755))
	check(h.t, os.WriteFile(dir+"/memory.current", fmt.Appendln(nil, bytes), 0o644))
	check(h.t, os.WriteFile(dir+"/memory.stat", fmt.Appendf(nil, "anon 0\nfile %d\nshmem %[1]d\n", bytes), 0o644))
}

func (h *host) addToTotal(mebibytes float64) {
	h.total += int64(mebibytes * size.MiB)
	h.setCharge("/slurm", h.total)
}

// measure does what Poll does when a measurement is due.
func (h *host) measure() {
	for _, parent := range h.node.parents {
		parent.measure()
	}
}

// start starts a job. Files have the time of the last clock tick, so the job begins a little in the past.
func (h *host) start(number int) *job { return h.startAt(number, time.Now().Add(-time.Second)) }

func (h *host) startAt(number int, start time.Time) *job {
	name := "/slurm/job_" + strconv.Itoa(number)
	h.setCharge(name, 0)
	group, err := h.cgroups.Group(name)
	check(h.t, err)
	j := &job{host: h, Tracker: h.node.Track(group, start)}
	j.AddSample(accounting.Job{UID: h.uid})
	return j
}

func (h *host) path(name string) string { return filepath.Join(h.node.dir, name) }

// write creates a file that no job is charged for, as a login shell would.
func (h *host) write(name string, mebibytes float64) {
	h.t.Helper()
	check(h.t, os.MkdirAll(filepath.Dir(h.path(name)), 0o755))
	file, err := os.Create(h.path(name))
	check(h.t, err)
	defer file.Close()
	check(h.t, unix.Fallocate(int(file.Fd()), 0, 0, int64(mebibytes*size.MiB)))
	for ; name != "."; name = filepath.Dir(name) {
		check(h.t, os.Lchown(h.path(name), h.uid, -1))
	}
}

// segment creates a System V segment without pages, and returns its id.
func (h *host) segment() int {
	id, err := unix.SysvShmGet(unix.IPC_PRIVATE, size.MiB, 0o600)
	check(h.t, err)
	h.t.Cleanup(func() { _, _ = unix.SysvShmCtl(id, unix.IPC_RMID, nil) })
	var status unix.SysvShmDesc
	_, err = unix.SysvShmCtl(id, unix.IPC_STAT, &status)
	check(h.t, err)
	status.Perm.Uid = uint32(h.uid)
	_, err = unix.SysvShmCtl(id, unix.IPC_SET, &status)
	check(h.t, err)
	return id
}

// take charges the job for shared memory outside the directory.
func (j *job) take(mebibytes float64) {
	j.charge += int64(mebibytes * size.MiB)
	j.setCharge(j.group.Path, j.charge)
	j.addToTotal(mebibytes)
}

func (j *job) write(name string, mebibytes float64) {
	j.host.write(name, mebibytes)
	j.take(mebibytes)
}

func (j *job) hold(name string) {
	var stat unix.Stat_t
	check(j.t, unix.Stat(j.path(name), &stat))
	j.AddSample(accounting.Job{UID: j.host.uid, Segments: []accounting.Segment{{Kind: accounting.Tmpfs, Device: stat.Dev, Inode: stat.Ino}}})
}

func (j *job) removeCgroup() { check(j.t, os.RemoveAll(j.group.Dir)) }

// wantLeft ends the job, and checks the names of its leftovers.
func (j *job) wantLeft(want ...string) []record.Leftover {
	j.t.Helper()
	j.removeCgroup()
	leftovers := j.Finish(j.host.uid)
	var got []string
	for _, left := range leftovers {
		if left.SysVID != nil {
			got = append(got, strconv.Itoa(*left.SysVID))
		} else {
			got = append(got, strings.TrimPrefix(left.Path, j.host.node.dir+"/"))
		}
	}
	if !slices.Equal(got, want) {
		j.t.Errorf("%s left %q, want %q", j.group.Path, got, want)
	}
	return leftovers
}
