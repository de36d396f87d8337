package shmtop_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

func shmtop(t *testing.T, args ...string) []string {
	t.Helper()
	return append([]string{harness.Binary(t, "cmd/shmtop")}, args...)
}

func decode[T any](t *testing.T, text string) T {
	t.Helper()
	var value T
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

// startReady starts a test program and waits until all its processes hold their memory.
func startReady(t *testing.T, processes int, name string, args ...string) *harness.Process {
	t.Helper()
	p := harness.Start(t, harness.Program(name, args...))
	t.Cleanup(func() { _ = p.Stdin.Close() }) // this ends the program's children too
	p.AwaitOutput("ready", processes)
	return p
}

func measure(t *testing.T, pid int) accounting.Job {
	t.Helper()
	report := decode[accounting.Report](t, harness.Succeed(t, shmtop(t, "--json", "--pid", fmt.Sprint(pid))).Stdout)
	if len(report.Jobs) != 1 || !report.Jobs[0].Complete {
		t.Fatalf("want one complete job, got %+v", report.Jobs)
	}
	return report.Jobs[0]
}

func wantMiB(t *testing.T, name string, bytes, least, most int64) {
	t.Helper()
	if bytes < least*mib || bytes > most*mib {
		t.Errorf("%s is %.1f MiB, want %d to %d", name, float64(bytes)/mib, least, most)
	}
}

// fileInMemory returns the path of a file on tmpfs that nobody has open.
func fileInMemory(t *testing.T, bytes int64) string {
	t.Helper()
	file, err := os.CreateTemp("/dev/shm", "memory-test-")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	t.Cleanup(func() { _ = os.Remove(file.Name()) })
	if err := unix.Fallocate(int(file.Fd()), 0, 0, bytes); err != nil {
		t.Fatal(err)
	}
	return file.Name()
}

func TestSharedWindowCountsOnce(t *testing.T) {
	idle := measure(t, startReady(t, 5, "team", "0", "0").Pid)
	busy := measure(t, startReady(t, 5, "team", "200", "10").Pid)
	// The two teams share the test binary's pages, and the idle one had more of them while it was alone.
	files := busy.Breakdown.CleanFiles + busy.Breakdown.DirtyFiles - idle.Breakdown.CleanFiles - idle.Breakdown.DirtyFiles
	wantMiB(t, "total", *busy.Total-*idle.Total-files, 238, 262)
	wantMiB(t, "need", *busy.Need-*idle.Need, 238, 262)
	wantMiB(t, "sum of RSS", *busy.RSSSum-*idle.RSSSum, 998, 1102)
	if s := busy.Segments[0]; s.Kind != "memfd" || s.Name != "window" || s.Resident != 200*mib || !s.Exact || len(s.Holders) != 5 {
		t.Errorf("got %+v", s)
	}
}

func TestEveryKindOfSegment(t *testing.T) {
	for _, c := range []struct {
		way       string
		kind      accounting.SegmentKind
		copiedMiB int64
		sizeSeen  bool // by an ordinary user
	}{
		{"open memfd", accounting.Memfd, 0, true},
		{"closed memfd", accounting.Memfd, 0, false},
		{"copied memfd", accounting.Memfd, 12, true},
		{"anonymous", accounting.Anonymous, 0, false},
		{"sysv", accounting.SysV, 0, true},
		{"open file", accounting.Tmpfs, 0, true},
		{"mapped file", accounting.Tmpfs, 0, true},
	} {
		t.Run(c.way, func(t *testing.T) {
			idle := measure(t, startReady(t, 1, "hold", "private", "0").Pid)
			job := measure(t, startReady(t, 1, "hold", c.way, "24", fileInMemory(t, 24*mib)).Pid)
			// Where the temporary directory is a tmpfs, the test binary is a segment too.
			found := slices.ContainsFunc(job.Segments, func(s accounting.Segment) bool {
				return s.Kind == c.kind && s.Resident == 24*mib && (s.Exact || !c.sizeSeen)
			})
			if !found {
				t.Errorf("got %+v", job.Segments)
			}
			wantMiB(t, "segments", job.Breakdown.Segments-idle.Breakdown.Segments, 24, 24)
			wantMiB(t, "private", job.Breakdown.Private-idle.Breakdown.Private, c.copiedMiB-5, c.copiedMiB+5)
		})
	}
}

func TestJobsShareTheTotalButNotTheNeed(t *testing.T) {
	path := fileInMemory(t, 32*mib)
	var pids []int
	ids := []string{fmt.Sprint("a", os.Getpid()), fmt.Sprint("b", os.Getpid())}
	for i, way := range []string{"open file", "mapped file"} {
		p := harness.Start(t, harness.Program("hold", way, "0", path), jobenv.Job+"="+ids[i])
		p.AwaitOutput("ready", 1)
		pids = append(pids, p.Pid)
	}
	node := decode[accounting.Report](t, harness.Succeed(t, shmtop(t, "--json")).Stdout)
	launched := slices.IndexFunc(node.Jobs, func(job accounting.Job) bool { return job.ID == "launch:"+ids[0] })
	if launched < 0 {
		t.Fatalf("no job %s", ids[0])
	}
	for _, job := range []accounting.Job{node.Jobs[launched], measure(t, pids[0])} {
		i := slices.IndexFunc(job.Segments, func(s accounting.Segment) bool { return s.Name == path })
		if i < 0 || !slices.Equal(job.Segments[i].SharedWith, []string{"launch:" + ids[1]}) {
			t.Fatalf("got %+v", job.Segments)
		}
		var binary int64 // the others' share of the test binary, if that is on a tmpfs
		for _, s := range slices.Delete(job.Segments, i, i+1) {
			binary += s.Resident - s.Resident/int64(1+len(s.SharedWith))
		}
		wantMiB(t, "need over total", *job.Need+job.Breakdown.CleanFiles+job.Breakdown.DirtyFiles-job.Breakdown.Swap-*job.Total-binary, 16, 16)
	}
}

func TestVforkCountsOnce(t *testing.T) {
	// A lease on the program's file blocks the child between its vfork and its exec.
	program := filepath.Join(t.TempDir(), "leased")
	if err := os.WriteFile(program, []byte("#!/bin/sh\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	lease, err := os.Open(program)
	if err != nil {
		t.Fatal(err)
	}
	defer lease.Close()
	if _, err := unix.FcntlInt(lease.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		t.Fatal(err)
	}
	p := harness.Start(t, harness.Program("spawn", "100", program))
	harness.Eventually(t, "the child waits for the lease", func() bool {
		state, err := unix.FcntlInt(lease.Fd(), unix.F_GETLEASE, 0)
		return err == nil && state != unix.F_WRLCK
	})
	job := measure(t, p.Pid)
	_ = lease.Close()
	wantMiB(t, "private", job.Breakdown.Private, 100, 150)
	wantMiB(t, "sum of RSS", *job.RSSSum, 200, 300)
}

func TestJSONKeys(t *testing.T) {
	p := startReady(t, 1, "hold", "open memfd", "1")
	text := harness.Succeed(t, shmtop(t, "--json", "--pid", fmt.Sprint(p.Pid))).Stdout
	for key := range strings.FieldsSeq(`version host time jobs id total_bytes need_bytes pss_bytes rss_sum_bytes complete
		missing processes pid command rss_bytes segments kind name resident_bytes exact shared_with`) {
		if !strings.Contains(text, `"`+key+`": `) || strings.Contains(text, `"`+key+`": null`) {
			t.Errorf("no value for %s in %s", key, text)
		}
	}
}

func TestTableShowsNamesAsText(t *testing.T) {
	p := startReady(t, 1, "hold", "open file", "0", "/dev/null")
	window, err := newMemfd("a\x1b[2J\nb", 3*mib)
	if err != nil {
		t.Fatal(err)
	}
	defer window.Close()
	text := harness.Succeed(t, shmtop(t, "--pid", fmt.Sprint(os.Getpid()))).Stdout
	for _, want := range []string{`a\x1b[2J\nb`, "3 MiB", fmt.Sprint("\n", p.Pid, " ")} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in\n%s", want, text)
		}
	}
}

func TestAbsentPid(t *testing.T) {
	result := harness.Run(t, shmtop(t, "--json", "--pid", "99999999"))
	if result.Code != 1 || result.Stdout != "" || result.Stderr != "shmtop: pid 99999999: no such process\n" {
		t.Errorf("got %+v", result)
	}
}
