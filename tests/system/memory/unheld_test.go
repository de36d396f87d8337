//go:build system

package memory

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// removeLeftovers frees the files and System V segments that testdata/hold.c leaves behind.
func removeLeftovers(t *testing.T) {
	harness.Succeed(t, []string{"sh", "-c", "rm -rf /dev/shm/files; ipcrm --all=shm"})
}

// truthOf returns what the kernel charges for a command alone in a cgroup, and cannot reclaim.
func truthOf(t *testing.T, version cgroup.Version, command []string) int64 {
	j := newJob(t, version)
	p := j.start(command)
	charged, reclaimable := j.charge()
	_ = p.Stdin.Close()
	p.Wait()
	removeLeftovers(t)
	return charged - reclaimable
}

// runSampled runs a command under shmtop run until a sample has seen all its memory. place wraps the command line so
// that it runs in the wanted cgroup.
func runSampled(t *testing.T, place func([]string) []string, command []string) (runReport, string) {
	p := harness.Start(t, place(slices.Concat(shmtop(t, "run", "--report", reportPath, "--"), command)))
	p.AwaitOutput("ready", 1)
	awaitSamples(t, p.Pid, 2)
	_ = p.Stdin.Close()
	summary := p.Wait().Stderr
	t.Log(summary)
	return takeReport(t), summary
}

// wantPeakNear fails unless a peak is near the truth, and not below it if it is not exact.
func wantPeakNear(t *testing.T, report runReport, truth int64) {
	t.Helper()
	tolerance := accounting.Tolerance(truth)
	low, high := truth-tolerance, truth+tolerance
	if !report.Exact {
		low, high = truth, truth+3*tolerance
	}
	if report.Peak < low || report.Peak > high {
		t.Errorf("the peak is %s (exact: %v), and the kernel says %s", size.Format(report.Peak), report.Exact, size.Format(truth))
	}
}

func testUnheldMemory(t *testing.T, version cgroup.Version) {
	shared := newJob(t, version)
	shared.start(hold("mapped-memfd", "16"))
	for _, c := range []struct {
		kind, mebibytes, part string
		// everywhere also tries v1 and no cgroup at all, whose counters differ.
		everywhere bool
	}{
		{"closed-files", "48", "MiB files in tmpfs", true},
		{"detached-sysv", "48", "MiB other shared", false},
		{"exited-writer", "48", "MiB other shared", false},
		{"pipes", "48", "MiB kernel", true},
		{"unix-sockets", "48", "Unix sockets", false},
		{"tcp-sockets", "48", "MiB sockets", false},
		{"empty-files", "24", "MiB kernel", false},
		{"lazy-free", "160", "MiB private", false},
		{"mapped-thrice", "48", "48 MiB shared", false},
	} {
		if version == cgroup.V1 && !c.everywhere {
			continue
		}
		command := hold(c.kind, c.mebibytes)
		truth := truthOf(t, version, command)
		places := map[string]func([]string) []string{"own cgroup": newJob(t, version).inside, "shared cgroup": shared.inside}
		if c.everywhere {
			places["no cgroup"] = guest.AsUser
		}
		for name, place := range places {
			t.Run(c.kind+" in "+name, func(t *testing.T) {
				defer removeLeftovers(t)
				report, summary := runSampled(t, place, command)
				wantPeakNear(t, report, truth)
				if report.PeakSource == "sampled" {
					harness.WantText(t, summary, c.part)
				}
			})
		}
	}
}

func testBusyOtherProcess(t *testing.T) {
	shared := newJob(t, cgroup.V2)
	other := harness.Start(t, shared.inside(hold("churn", "64")))
	other.AwaitOutput("ready", 1)
	for _, kind := range []string{"heap", "exited-writer"} {
		report, _ := runSampled(t, shared.inside, hold(kind, "48"))
		wantPeakNear(t, report, 48*size.MiB)
	}

	// With more such processes than cores, some of their memory is being freed at almost every reading. The peak then
	// includes some of it, but none of the job's own memory may be missing.
	for _, mebibytes := range []string{"23", "11"} {
		harness.Start(t, shared.inside(hold("churn", mebibytes))).AwaitOutput("ready", 1)
	}
	for range 3 {
		report, _ := runSampled(t, shared.inside, hold("exited-writer", "48"))
		if report.Exact || report.Peak < 48*size.MiB {
			t.Errorf("the peak is %s (exact: %v), want an estimate of at least 48 MiB", size.Format(report.Peak), report.Exact)
		}
	}
}

func testEarlierFiles(t *testing.T) {
	defer removeLeftovers(t)
	shared := newJob(t, cgroup.V2)
	shared.start(hold("closed-files", "48"))
	reader := append([]string{"sh", "-c", `exec "$@" 3</dev/shm/files/0 4</dev/shm/files/1 5</dev/shm/files/2`, "sh"}, hold("heap", "8")...)
	report, summary := runSampled(t, shared.inside, reader)
	wantPeakNear(t, report, 8*size.MiB)
	harness.WantText(t, summary, "18 MiB of shared memory that was there before")

	// A rerun replaces the files with many small ones, which leaves the kernel's counter as it was.
	const rerun = `head -c 48M /dev/zero | (rm /dev/shm/files/*; split -b 64K - /dev/shm/files/part); exec onecopy-hold heap 1`
	report, _ = runSampled(t, shared.inside, []string{"sh", "-c", rerun})
	wantPeakNear(t, report, 48*size.MiB)
}

func testOnlyAttributedMemoryStopsAJob(t *testing.T) {
	defer removeLeftovers(t)
	limited := func(command []string) []string { return append(shmtop(t, "run", "--limit", "32M", "--"), command...) }
	wantStopped := func(p *harness.Process) {
		t.Helper()
		t.Log(p.Wait().Stderr)
		harness.WantText(t, p.Stderr(), "sending TERM", "in closed files")
		removeLeftovers(t)
	}
	wantStopped(harness.Start(t, newJob(t, cgroup.V2).inside(limited(hold("closed-files", "48")))))
	guarded := newJob(t, cgroup.V2).start(hold("closed-files", "48"))
	wantStopped(harness.Start(t, guest.AsUser(shmtop(t, "guard", "--pid", fmt.Sprint(guarded.Pid), "--limit", "32M"))))

	// Another process leaves the same files behind while a job runs, and the job then opens 36 MiB of them. The job's
	// peak must include those, but the job must not be stopped for them. The other files are left out if a sample has
	// seen the other process write them.
	shared := newJob(t, cgroup.V2)
	shared.start(hold("heap", "1"))
	const reader = `echo waiting; read line; cd /dev/shm/files; exec onecopy-hold heap 8 3<0 4<1 5<2 6<3 7<4 8<5`
	run := harness.Start(t, shared.inside(shmtop(t, "run", "--limit", "32M", "--report", reportPath, "--", "sh", "-c", reader)))
	run.AwaitOutput("waiting", 1)
	shared.start(hold("closed-files", "48"))
	fmt.Fprintln(run.Stdin)
	run.AwaitOutput("ready", 1)
	// A reading over the limit would bring a warning with the next.
	awaitSamples(t, run.Pid, 3)
	_ = run.Stdin.Close()
	result := run.Wait()
	if report := takeReport(t); strings.Contains(result.Stderr, "warning") || report.Exact || report.Peak < 44*size.MiB {
		t.Errorf("got %+v", result)
	}
}

// awaitSamples waits until a shmtop run has begun some more samples, each of which reads its command's environment.
func awaitSamples(t *testing.T, pid, count int) {
	watcher, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	harness.Check(t, err)
	defer unix.Close(watcher)
	children, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	harness.Check(t, err)
	for _, path := range children {
		text, _ := os.ReadFile(path) // empty for a thread that has ended
		for child := range strings.FieldsSeq(string(text)) {
			_, err = unix.InotifyAddWatch(watcher, "/proc/"+child+"/environ", unix.IN_OPEN)
			harness.Check(t, err)
		}
	}
	for range count {
		harness.Eventually(t, "shmtop takes a sample", func() bool {
			n, _ := unix.Read(watcher, make([]byte, size.KiB))
			return n > 0
		})
	}
}

// The kernel leaves the huge pages that NUMA balancing has marked out of smaps, whether a fork has shared them or not.
func testForkUnderNUMABalancing(t *testing.T, version cgroup.Version) {
	shared := newJob(t, version)
	shared.start(hold("heap", "1"))
	p := shared.start(hold("busy-fork", "64"))
	harness.Eventually(t, "smaps lacks most of a worker's memory", func() bool {
		children, _ := os.ReadFile(fmt.Sprintf("/proc/%[1]d/task/%[1]d/children", p.Pid))
		return !slices.ContainsFunc(strings.Fields(string(children)), func(pid string) bool {
			number, _ := strconv.Atoi(pid)
			worker, err := procfs.NewProc(number)
			harness.Check(t, err)
			rollup, err := worker.ProcSMapsRollup()
			return err != nil || rollup.Anonymous > 16*size.MiB
		})
	})
	// The parent's 64 MiB, and 16 of each worker's own.
	wantNear(t, "the need", measure(t, guest.AsUser(shmtop(t, "--json", "--pid", fmt.Sprint(p.Pid)))).Need, 113*size.MiB)
}
