//go:build system

package memory

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// readFiles returns a command that leaves some 25 MiB of cache in its cgroup.
func readFiles(t *testing.T) []string {
	// Cache is charged to whoever reads it first.
	const large = "/usr/bin/qemu-system-x86_64 /usr/bin/qemu-system-x86_64-microvm"
	harness.Succeed(t, []string{"sh", "-c", "for f in " + large + "; do dd if=$f iflag=nocache count=0; done"})
	return []string{"sh", "-c", "cat " + large + " >/dev/null"}
}

func testCgroupFigures(t *testing.T, version cgroup.Version) {
	j := newJob(t, version)
	j.limit("160M")
	if result := harness.Run(t, j.inside(hold("heap", "200"))); result.Code != 137 {
		t.Fatalf("the limit did not kill: %+v", result)
	}
	harness.Succeed(t, j.inside(readFiles(t)))
	j.start(hold("open-memfd", "96"))

	got := measure(t, guest.AsUser(shmtop(t, "--json", "--cgroup", j.Path+"/task"))).Cgroup
	if got == nil || got.Limit == nil || got.OOMKills == nil {
		t.Fatalf("got %+v", got)
	}
	if got.Version != int(version) || *got.Limit != 160*size.MiB || *got.OOMKills != 1 ||
		!strings.Contains(got.LimitedBy, j.Path) || strings.Contains(got.LimitedBy, "task") {
		t.Errorf("version %d, limit %d by %s, %d kills", got.Version, *got.Limit, got.LimitedBy, *got.OOMKills)
	}
	charged, reclaimable := j.charge()
	if reclaimable < 16*size.MiB {
		t.Fatalf("the job has only %s of cache", size.Format(reclaimable))
	}
	wantNear(t, "the charge", got.Charged, charged)
	wantNear(t, "the reclaimable part", got.Reclaimable, reclaimable)
	wantNear(t, "the unreclaimable part", got.Unreclaimable, 96*size.MiB)
	wantNear(t, "the peak", got.Peak, 160*size.MiB)
	if whole := measure(t, shmtop(t, "--json", "--cgroup", j.Path)).Cgroup; *whole.OOMKills != 1 {
		t.Errorf("the parent cgroup shows %d kills", *whole.OOMKills)
	}
}

type runReport struct {
	Peak       int64  `json:"peak_bytes"`
	PeakSource string `json:"peak_source"`
	Exact      bool   `json:"exact"`
	OOM        *struct {
		Kills int64 `json:"kills"`
		Limit int64 `json:"limit_bytes"`
	} `json:"oom"`
}

// run runs a command in the job under a shmtop run that takes one sample.
func (j job) run(command []string) (runReport, harness.Result) {
	line := slices.Concat(shmtop(j.t, "run", "--interval", "1h", "--report", reportPath, "--"), command)
	result := harness.Run(j.t, withoutOOMKill(j.inside(line)))
	j.t.Log(result.Stderr)
	return takeReport(j.t), result
}

// withoutOOMKill protects a command and its children from the OOM killer, except for those wrapped in victim. On a busy
// host the first victim can be so slow to exit that the kernel kills a second process.
func withoutOOMKill(command []string) []string {
	return append([]string{"choom", "-n", "-1000", "--"}, command...)
}

func victim(command []string) []string { return append([]string{"choom", "-n", "0", "--"}, command...) }

func takeReport(t *testing.T) runReport {
	text, err := os.ReadFile(reportPath)
	harness.Check(t, err)
	harness.Check(t, os.Remove(reportPath))
	return decode[runReport](t, string(text))
}

const reportPath = "/home/" + guest.User + "/report.json"

func testOOMKill(t *testing.T, version cgroup.Version) {
	j := newJob(t, version)
	j.limit("128M")
	rankOne := func(script string) []string {
		return harness.Launch(t, 2, []string{"sh", "-c", `[ "$PMI_RANK" = 0 ] || ` + script})
	}
	report, result := j.run(rankOne("exec " + strings.Join(victim(hold("heap", "200")), " ")))
	const figures = "(limit 128 MiB, peak 128 MiB)"
	for _, want := range []string{
		"launch: rank 1 was killed by SIGKILL, likely for running out of memory " + figures,
		"killed 1 process in this cgroup " + figures,
	} {
		if !strings.Contains(result.Stderr, want) {
			t.Errorf("no %q", want)
		}
	}
	if result.Code != 137 || report.OOM == nil || report.OOM.Kills != 1 || report.OOM.Limit != 128*size.MiB {
		t.Errorf("status %d, %+v", result.Code, report.OOM)
	}

	// The cgroup's count of OOM kills is now 1. That must not be blamed for a later SIGKILL.
	report, result = j.run(rankOne("kill -KILL $$"))
	if !strings.Contains(result.Stderr, "rank 1 was killed by SIGKILL\n") || strings.Contains(result.Stderr, "out of memory") || report.OOM != nil {
		t.Errorf("another kill was taken for the kernel's: %+v", report.OOM)
	}
}

// Cgroup v1 counts a kill only in the victim's own cgroup. The test's cgroups are laid out like Slurm's.
func testOOMKillInAStep(t *testing.T) {
	j := newJob(t, cgroup.V1)
	j.Dir += "/slurm/uid_0/job_7"
	for _, step := range []string{"/task", "/step_1"} {
		harness.Check(t, os.MkdirAll(j.Dir+step, 0o755))
	}
	j.limit("64M")
	harness.Check(t, os.Chown(j.Dir+"/step_1/cgroup.procs", guest.UID, guest.UID))
	const firstTask = `export SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n1 SLURMD_NODENAME=n1 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 \
		SLURM_STEP_NODELIST=n1 SLURM_TASK_PID=$$; exec "$@"`
	line := slices.Concat([]string{"sh", "-c", firstTask, "sh"}, shmtop(t, "run", "--interval", "1h", "--"),
		[]string{"sh", "-c", `echo $$ >"$0" && exec "$@"`, j.Dir + "/step_1/cgroup.procs"}, victim(hold("heap", "100")))
	harness.WantText(t, harness.Run(t, withoutOOMKill(j.inside(line))).Stderr, "killed 1 process in this cgroup (limit 64 MiB")
}

// The ancestors of the user's shmtop are root's, and hidden from it.
func testRunLimitUnderHidepid(t *testing.T) {
	harness.Succeed(t, []string{"mount", "-o", "remount,hidepid=2", "/proc"})
	t.Cleanup(func() { harness.Succeed(t, []string{"mount", "-o", "remount,hidepid=0", "/proc"}) })
	run := harness.Start(t, guest.AsUser(append(shmtop(t, "run", "--limit", "4M", "--"), hold("heap", "8")...)))
	harness.Eventually(t, "shmtop acts", func() bool { return strings.Contains(run.Stderr(), "sending TERM") })
	_ = run.Stdin.Close()
	harness.WantText(t, run.Wait().Stderr, "sending TERM to 1 process")
}

func testCgroupPeak(t *testing.T, version cgroup.Version) {
	j := newJob(t, version)
	report, _ := j.run(hold("spike", "208"))
	// The kernel's figure has shmtop's own memory in it, as the report does.
	highest, err := j.Value(j.pick("memory.max_usage_in_bytes", "memory.peak"))
	harness.Check(t, err)
	_, cache := j.charge()
	wantNear(t, "the spike", &report.Peak, highest-cache)
	if report.PeakSource != "cgroup" || report.Peak < 208*size.MiB {
		t.Errorf("the spike is %s, and its source %q", size.Format(report.Peak), report.PeakSource)
	}
	wantIgnored := func(what string, j job, command []string) {
		if report, _ := j.run(command); report.PeakSource != "sampled" && report.PeakSource != "none" {
			t.Errorf("%s was taken for need: %+v", what, report)
		}
	}
	wantIgnored("an earlier command's peak", j, []string{"true"})
	wantIgnored("cache", newJob(t, version), readFiles(t))

	shared := newJob(t, version)
	shared.start(hold("heap", "1"))
	wantIgnored("the peak of a cgroup with another process in it", shared, hold("spike", "64"))
}
