package shmtop_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/proctree"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

type runReport struct {
	Version       int                  `json:"version"`
	Peak          int64                `json:"peak_bytes"`
	PeakSource    string               `json:"peak_source"`
	PeakRSSSum    int64                `json:"peak_rss_sum_bytes"`
	SuggestedMem  string               `json:"suggested_mem"`
	Complete      bool                 `json:"complete"`
	ExitCode      int                  `json:"exit_code"`
	Exact         bool                 `json:"exact"`
	CutShort      bool                 `json:"cut_short"`
	Foreign       int64                `json:"foreign_bytes"`
	PeakBreakdown accounting.Breakdown `json:"peak_breakdown"`
}

// uncertainMiB is the part of an inexact peak that may be the memory of other tests, which share our cgroup.
func (r runReport) uncertainMiB() int64 {
	if r.Exact {
		return 0
	}
	return (r.PeakBreakdown.TmpfsFiles + r.PeakBreakdown.OtherShared + r.PeakBreakdown.Kernel + accounting.Tolerance(r.Peak)) / mib
}

// measuredRun is a command under shmtop run.
type measuredRun struct {
	*harness.Process
	t   *testing.T
	dir string
}

func startRun(t *testing.T, command ...string) measuredRun {
	t.Helper()
	return startRunEvery(t, "0", command...)
}

func startRunEvery(t *testing.T, interval string, command ...string) measuredRun {
	t.Helper()
	dir := t.TempDir()
	line := append(shmtop(t, "run", "--interval", interval, "--report", filepath.Join(dir, "%h.json"), "--"), command...)
	return measuredRun{harness.Start(t, line), t, dir}
}

// awaitSamples waits until shmtop has sampled the present state. Each sample opens the command's smaps,
// its rollup or both, so by the fifth opening a whole sample has begun and ended.
func (r measuredRun) awaitSamples() {
	r.t.Helper()
	watcher, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		r.t.Fatal(err)
	}
	defer unix.Close(watcher)
	for _, name := range []string{"smaps", "smaps_rollup"} {
		if _, err := unix.InotifyAddWatch(watcher, fmt.Sprintf("/proc/%d/%s", r.child(), name), unix.IN_OPEN); err != nil {
			r.t.Fatal(err)
		}
	}
	events := make([]byte, 4096)
	for range 5 {
		harness.Eventually(r.t, "shmtop takes a sample", func() bool {
			n, _ := unix.Read(watcher, events)
			return n > 0
		})
	}
}

// child returns the pid of one of shmtop's children.
func (r measuredRun) child() int {
	r.t.Helper()
	below := proctree.Descendants(r.Pid)
	if len(below) == 0 {
		r.t.Fatal("shmtop has no child")
	}
	return below[0].PID
}

func (r measuredRun) finish() (runReport, harness.Result) {
	r.t.Helper()
	_ = r.Stdin.Close()
	result := r.Wait()
	host, err := os.Hostname()
	if err != nil {
		r.t.Fatal(err)
	}
	text, err := os.ReadFile(filepath.Join(r.dir, host+".json"))
	if err != nil {
		r.t.Fatalf("%v\n%s", err, result.Stderr)
	}
	return decode[runReport](r.t, string(text)), result
}

// undisturbed repeats a run that has no spike of shared memory, until the report shows none. The tests of other packages
// share our cgroup and /dev/shm, and what they allocate and free between two samples cannot be told from the job's memory.
// shmtop then errs high and says so. If it does that every time, the last report is returned, and fails the test.
func undisturbed(t *testing.T, run func() (runReport, harness.Result)) (report runReport, result harness.Result) {
	t.Helper()
	for range 6 {
		report, result = run()
		if report.Exact || report.PeakSource != "cgroup" {
			break
		}
		t.Logf("repeating a run that reported:\n%s", result.Stderr)
	}
	return report, result
}

func TestRunReportsOneCopy(t *testing.T) {
	report, result := undisturbed(t, func() (runReport, harness.Result) {
		r := startRun(t, harness.Program("team", "200", "10")...)
		r.AwaitOutput("ready", 5)
		r.awaitSamples()
		return r.finish()
	})
	if report.Version != 1 || !report.Complete || report.PeakSource != "sampled" || report.ExitCode != 0 {
		t.Errorf("got %+v", report)
	}
	wantMiB(t, "peak", report.Peak, 250, 399+report.uncertainMiB())
	wantMiB(t, "sum of RSS", report.PeakRSSSum, 1050, 1300)
	asked, _ := strconv.ParseInt(strings.TrimSuffix(report.SuggestedMem, "M"), 10, 64)
	wantMiB(t, "suggestion", asked*mib, report.Peak/mib*6/5, report.Peak/mib*3/2)
	for _, want := range []string{"peak memory", "5 processes", "MiB shared + ", "over time   ", "█", "sum of RSS  1.", "--mem=" + report.SuggestedMem} {
		if !strings.Contains(result.Stderr, want) {
			t.Errorf("no %q in\n%s", want, result.Stderr)
		}
	}
}

func TestRunNeverCountsAWindowTwiceWhileProcessesComeAndGo(t *testing.T) {
	report, result := undisturbed(t, func() (runReport, harness.Result) {
		return startRun(t, harness.Program("churn", "128")...).finish()
	})
	wantMiB(t, "peak", report.Peak, 128, 230+report.uncertainMiB())
	if !report.Complete || result.Code != 0 {
		t.Error(result.Stderr)
	}
}

func TestRunFollowsOrphans(t *testing.T) {
	// The subshell exits at once, and leaves its child an orphan.
	const script = `exec 3<&0; ("$@" <&3 &); cat`
	r := startRun(t, append([]string{"sh", "-c", script, "sh"}, harness.Program("hold", "private", "64")...)...)
	r.AwaitOutput("ready", 1)
	r.awaitSamples()
	report, _ := r.finish()
	wantMiB(t, "private", report.PeakBreakdown.Private, 64, 100)
}

func TestRunIsTransparent(t *testing.T) {
	r := startRun(t, "sh", "-c", `cat; printf '%s|' "$@"; echo complaint >&2; exit 7`, "sh", "--report", "a b", "")
	if _, err := io.WriteString(r.Stdin, "in\x00put"); err != nil {
		t.Fatal(err)
	}
	report, result := r.finish()
	if result.Code != 7 || report.ExitCode != 7 || report.SuggestedMem != "" || !report.CutShort || result.Stdout != "in\x00put--report|a b||" ||
		!strings.HasPrefix(result.Stderr, "complaint\nshmtop: ") {
		t.Errorf("got %+v, %+v", result, report)
	}
}

func TestReportOnStandardOutputKeepsTheCommandsOutput(t *testing.T) {
	log := filepath.Join(t.TempDir(), "log")
	harness.Succeed(t, append([]string{"sh", "-c", `"$@" >"$0"`, log}, shmtop(t, "run", "--report", "/dev/stdout", "echo", "results")...))
	if text, _ := os.ReadFile(log); !strings.HasPrefix(string(text), "results\n{") {
		t.Errorf("got %q", text)
	}
}

func TestRunForwardsSignals(t *testing.T) {
	r := startRun(t, harness.Program("signals")...)
	r.AwaitOutput("ready", 1)
	for _, signal := range []unix.Signal{unix.SIGUSR1, unix.SIGUSR2, unix.SIGTERM} {
		r.Signal(signal)
		r.AwaitOutput(fmt.Sprint("got ", signal), 1)
	}
	fmt.Fprintln(r.Stdin)
	_, result := r.finish()
	if result.Code != 0 || strings.Count(result.Stdout, "got") != 3 {
		t.Errorf("got %+v", result)
	}
}

func TestRunReportsAKilledCommand(t *testing.T) {
	report, result := startRun(t, "sh", "-c", "kill -KILL $$").finish()
	if result.Code != 137 || report.ExitCode != 137 || !strings.Contains(result.Stderr, "SIGKILL") ||
		strings.Contains(result.Stderr, "OOM") {
		t.Errorf("got %+v, %+v", result, report)
	}
}

func TestRunDiesOfTheInterruptThatKilledTheCommand(t *testing.T) {
	line := shmtop(t, "run", "sh", "-c", "kill -INT $$")
	output, err := exec.Command(line[0], line[1:]...).CombinedOutput()
	if fmt.Sprint(err) != "signal: interrupt" || !strings.Contains(string(output), "by SIGINT") {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestKillingRunKillsTheCommand(t *testing.T) {
	r := startRun(t, "sh", "-c", "echo ready; exec sleep 600")
	r.AwaitOutput("ready", 1)
	child, err := procfs.NewProc(r.child())
	if err != nil {
		t.Fatal(err)
	}
	r.Signal(unix.SIGKILL)
	harness.Eventually(t, "the command has ended", func() bool {
		stat, err := child.Stat()
		return err != nil || stat.State == "Z"
	})
}

func TestKillingRunLeavesThePeakSoFar(t *testing.T) {
	r := startRun(t, harness.Program("hold", "private", "64")...)
	r.AwaitOutput("ready", 1)
	harness.Eventually(t, "the report has the peak", func() bool {
		saved, _ := filepath.Glob(r.dir + "/[^.]*.json")
		if len(saved) == 0 {
			return false
		}
		text, err := os.ReadFile(saved[0])
		harness.Check(t, err)
		return decode[runReport](t, string(text)).Peak >= 64*mib
	})
	r.Signal(unix.SIGKILL)
	report, _ := r.finish()
	if report.Peak < 64*mib || !report.CutShort || report.SuggestedMem != "" {
		t.Errorf("got %+v", report)
	}
}

func TestRunLeavesTheCommandItsHugePages(t *testing.T) {
	setting := []string{"grep", "THP_enabled", "/proc/self/status"}
	if got, want := harness.Succeed(t, append(shmtop(t, "run"), setting...)).Stdout, harness.Succeed(t, setting).Stdout; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRunIsIncompleteWhenWorkStartsElsewhere(t *testing.T) {
	client := filepath.Join(t.TempDir(), "srun")
	if err := os.WriteFile(client, []byte("#!/bin/sh\necho ready\nread line\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	r := startRun(t, client)
	r.AwaitOutput("ready", 1)
	r.awaitSamples()
	report, result := r.finish()
	if report.Complete || report.SuggestedMem != "" || !strings.Contains(result.Stderr, "srun ran") {
		t.Errorf("got %+v\n%s", report, result.Stderr)
	}
}

func TestRunOnALoginNodeIsCompleteOnlyWithSrun(t *testing.T) {
	// When this fake srun is asked to start a probe, it answers as a probe on an idle node would.
	const srun = `#!/bin/sh
case $1 in --jobid=*) ;; *) echo ready; read line; exit 0;; esac
echo '{"Node":"n1"}'
while read line; do :; done
echo '{"Node":"n1","Result":{"peak_bytes":1,"complete":true,"suggested_mem":"16M"}}'
`
	dir := t.TempDir()
	harness.Check(t, os.WriteFile(dir+"/srun", []byte(srun), 0o755))
	for _, command := range []string{"scontrol", "squeue"} { // there is no controller to ask
		harness.Check(t, os.WriteFile(filepath.Join(dir, command), []byte("#!/bin/sh\nexit 1\n"), 0o755))
	}
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	t.Setenv("SLURM_JOB_ID", "7")
	t.Setenv("SLURM_JOB_NODELIST", "n1")
	for local, command := range map[bool][]string{true: harness.Program("hold", "private", "1"), false: {"srun"}} {
		r := startRun(t, command...)
		r.AwaitOutput("ready", 1)
		r.awaitSamples()
		report, result := r.finish()
		if report.Complete == local || (report.SuggestedMem == "") != local || strings.Contains(result.Stderr, "no srun was seen") != local {
			t.Errorf("%q: got %+v\n%s", command, report, result.Stderr)
		}
	}
}

func TestRunRefusesBadInputAndLosesNothing(t *testing.T) {
	dir := t.TempDir()
	earlier := filepath.Join(dir, "earlier.json")
	if err := os.WriteFile(earlier, []byte("kept"), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		args    []string
		code    int
		message string
	}{
		{nil, 125, "needs a command"},
		{[]string{"--interval", "-1s", "echo", "ran"}, 125, "above zero"},
		{[]string{"-i", "1", "no-such-program"}, 127, "command not found"},
		{[]string{"--interval", "0.5", "no-such-program"}, 127, "command not found"},
		{[]string{"--nonsense", "echo", "ran"}, 125, "unknown flag"},
		{[]string{"--report", dir + "/absent/r.json", "echo", "ran"}, 125, "no such file or directory"},
		{[]string{"--report", dir, "echo", "ran"}, 125, "is a directory"},
		{[]string{"--report", earlier, "no-such-program"}, 127, "no-such-program: command not found"},
		{[]string{"--report", dir + "/new.json", earlier}, 126, "permission denied"},
	} {
		result := harness.Run(t, append(shmtop(t, "run"), c.args...))
		if result.Code != c.code || result.Stdout != "" || !strings.Contains(result.Stderr, c.message) {
			t.Errorf("%q: got %+v", c.args, result)
		}
	}
	files, _ := os.ReadDir(dir)
	if text, _ := os.ReadFile(earlier); string(text) != "kept" || len(files) != 1 {
		t.Errorf("the earlier report now reads %q, among %v", text, files)
	}
}
