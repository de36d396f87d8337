//go:build system

package memory

import (
	"fmt"
	"os"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// measure runs shmtop, and returns the one job that it shows.
func measure(t *testing.T, command []string) accounting.Job {
	t.Helper()
	text := harness.Succeed(t, command).Stdout
	report := decode[accounting.Report](t, text)
	if len(report.Jobs) != 1 || !report.Jobs[0].Complete {
		t.Fatalf("want one complete job, got %.2000s", text)
	}
	return report.Jobs[0]
}

// visibility is how much of a job's memory an ordinary user can see.
type visibility int

const (
	exactly    visibility = iota
	asBound               // all of it, but with no way to be sure
	onlyInPart            // some pages are in no mapping, of a segment whose size is hidden
)

func wantNeed(t *testing.T, pid int, kernel int64, user visibility) {
	t.Helper()
	command := shmtop(t, "--json", "--pid", fmt.Sprint(pid))
	byRoot, byUser := measure(t, command), measure(t, guest.AsUser(command))
	wantNear(t, "root's need", byRoot.Need, kernel)
	if user != onlyInPart {
		wantNear(t, "the user's need", byUser.Need, kernel)
	} else if *byUser.Need > kernel || *byUser.Need < kernel*45/100 {
		t.Errorf("the user's lower bound is %s of %s, of which half is mapped", size.Format(*byUser.Need), size.Format(kernel))
	}
	if !byRoot.Exact || byUser.Exact != (user == exactly) {
		t.Errorf("exact is %v for root and %v for the user: %+v", byRoot.Exact, byUser.Exact, byUser.Segments)
	}
}

func testNeed(t *testing.T, version cgroup.Version) {
	try := func(name string, command []string, user visibility) {
		t.Run(name, func(t *testing.T) {
			j := newJob(t, version)
			p := j.start(command)
			charged, reclaimable := j.charge()
			if charged-reclaimable < 96*size.MiB {
				t.Fatalf("the job holds only %s", size.Format(charged-reclaimable))
			}
			wantNeed(t, p.Pid, charged-reclaimable, exactly)
			// With another process in the cgroup, the job has no cgroup of its own, and its need comes from its
			// processes alone.
			j.start(hold("heap", "1"))
			wantNeed(t, p.Pid, charged-reclaimable, user)
		})
	}
	for _, kind := range []string{"heap", "fork", "mapped-memfd", "open-memfd", "dev-shm", "sysv", "page-tables"} {
		try(kind, hold(kind, "96"), exactly)
	}
	try("anonymous", hold("anonymous", "96"), asBound)
	try("unmapped-anonymous", hold("unmapped-anonymous", "96"), onlyInPart)
	try("MPI_Win_allocate_shared", harness.Launch(t, 2, []string{"onecopy-window", "256"}), asBound)
}

// Huge pages are charged to no memory cgroup, so the pool's counters give the expected figure.
func testHugetlb(t *testing.T, version cgroup.Version) {
	harness.Check(t, os.WriteFile("/proc/sys/vm/nr_hugepages", []byte("160"), 0o644))
	j := newJob(t, version)
	p := j.start(hold("hugetlb", "256"))
	proc, err := procfs.NewDefaultFS()
	harness.Check(t, err)
	pool, err := proc.Meminfo()
	harness.Check(t, err)
	taken := int64((*pool.HugePagesTotal - *pool.HugePagesFree) * *pool.HugepagesizeBytes)
	charged, reclaimable := j.charge()
	wantNeed(t, p.Pid, taken+charged-reclaimable, asBound)
}

// A job's need stays the same when a limit forces half of its memory into swap.
func testSwap(t *testing.T) {
	harness.Succeed(t, []string{"sh", "-c", "/sbin/mkswap /dev/ram0 && /sbin/swapon /dev/ram0"})
	t.Cleanup(func() { harness.Succeed(t, []string{"/sbin/swapoff", "/dev/ram0"}) })
	for _, kind := range []string{"heap", "mapped-memfd", "open-memfd", "sysv"} {
		t.Run(kind, func(t *testing.T) {
			j := newJob(t, cgroup.V2)
			p := j.start(hold(kind, "48"))
			charged, reclaimable := j.charge()
			j.limit("24M")
			if swapped := j.value("memory.swap.current"); swapped < 20*size.MiB {
				t.Fatalf("only %s was swapped out", size.Format(swapped))
			}
			command := shmtop(t, "--json", "--pid", fmt.Sprint(p.Pid))
			wantNear(t, "the user's need", measure(t, guest.AsUser(command)).Need, charged-reclaimable)
		})
	}
}

// The truth is what is still charged once a limit has made the kernel split the pages.
func testHalfHugePages(t *testing.T, version cgroup.Version) {
	j := newJob(t, version)
	p := j.start(hold("half-huge-pages", "256"))
	if charged, _ := j.charge(); charged < 240*size.MiB {
		t.Fatalf("only %s is charged, so the kernel has given no huge pages", size.Format(charged))
	}
	need := measure(t, guest.AsUser(shmtop(t, "--json", "--pid", fmt.Sprint(p.Pid)))).Need
	// On v1 the kernel refuses the limit as soon as one pass of reclaim reports no progress, and split pages do not count as progress.
	harness.Eventually(t, "the kernel accepts a limit just above the mapped half", func() bool { return j.trySet(j.limitFile(), "131M") == nil })
	charged, reclaimable := j.charge()
	wantNear(t, "the need", need, charged-reclaimable)
}
