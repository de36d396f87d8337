//go:build system

// Package services follows docs/administrators.md from the package to shmtop report, under real systemd, Slurm and Prometheus.
package services

import (
	"encoding/json"
	"flag"
	"os/exec"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/internal/manual"
)

// The host sets these flags for the guest.
var (
	repository = flag.String("repository", "", "the top `directory` of the repository")
	built      = flag.String("built", "", "the `directory` that holds dist")
)

const systemPath = "PATH=/usr/sbin:/usr/bin:/sbin:/bin"

func TestMain(m *testing.M) { harness.Main(m, nil) }

func recipe(t *testing.T, text string) string {
	t.Helper()
	return manual.Recipe(t, *repository+"/docs/administrators.md", text)
}

// withoutRPM puts every command but rpmbuild in $ONLY, and makes that the PATH, as on most Debian systems.
const withoutRPM = `(IFS=:; for dir in $PATH; do ln -s "$dir"/* "$ONLY" 2>/dev/null || true; done); rm -f "$ONLY/rpmbuild"; PATH=$ONLY; `

// buildPackages does not use the harness, because a build with an empty cache can take longer than harness.Timeout.
func buildPackages(t *testing.T) {
	t.Helper()
	*repository, *built = harness.Root(t), t.TempDir()
	build := exec.CommandContext(t.Context(), "sh", "-ec", withoutRPM+recipe(t, "make dist"))
	build.Dir = *repository
	build.Env = append(build.Environ(), "DIST="+*built+"/dist", "ARCHES=amd64", "ONLY="+t.TempDir())
	output, err := build.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	harness.WantText(t, string(output), "rpmbuild is not installed")
}

func TestFromThePackageToAReport(t *testing.T) {
	if *built == "" {
		buildPackages(t)
	}
	if !guest.Enter(t, guest.Options{Slurmdbd: true, Args: []string{"-repository", *repository, "-built", *built}}) {
		return
	}
	s := boot(t)
	// The records' file system is mounted under /home, which a unit's hardening often hides.
	s.asRoot(t, "mkdir /home/shared; mount -t tmpfs -o mode=755 shared /home/shared; ln -s /home/shared /shared")
	s.asRoot(t, recipe(t, "dpkg -i"))
	s.asRoot(t, recipe(t, "--now shmtop-record"))
	s.await(t, "journalctl -u shmtop-record", "serving http")
	report := s.asUser(t, recipe(t, "shmtop report")+`printf %s "$job" >first`)
	first := s.asUser(t, "cat first")
	harness.WantText(t, report, "Job "+first, "asked for 800 MiB")
	// Slurm's database may learn of the job's end only after srun has returned.
	s.await(t, "shmtop report "+first, "next time: --mem=")
	t.Run("private record", func(t *testing.T) { testPrivateRecord(t, s, first) })
	startPrometheus(t)
	t.Run("publish", func(t *testing.T) { testPublish(t, s, first) })

	s.asRoot(t, recipe(t, "--listen :9758"))
	running := s.submit(t, "--account=physics --mem=400M --wrap 'head -c 8M /dev/zero >/dev/shm/left; dd if=/dev/zero bs=100M count=1 | sleep infinity'")
	t.Run("dashboard", testDashboard)
	t.Run("alerts", func(t *testing.T) { testAlerts(t, s) })
	t.Run("guard", func(t *testing.T) { testGuard(t, s) })
	t.Run("exporter alone", func(t *testing.T) { testExporterAlone(t, s, running) })
	t.Run("upgrade and removal", func(t *testing.T) { testUpgradeAndRemoval(t, s) })
}

func testPrivateRecord(t *testing.T, s site, job string) {
	var report struct {
		Jobs []struct {
			Peak int64 `json:"peak_bytes"`
		}
	}
	command := []string{"shmtop", "report", "--json", job}
	eventually(t, "the owner sees the job's peak", func() bool {
		err := json.Unmarshal([]byte(harness.Run(t, s.enter(guest.AsUser(command)...), systemPath).Stdout), &report)
		return err == nil && len(report.Jobs) == 1 && report.Jobs[0].Peak >= 200*size.MiB
	})
	if peak := report.Jobs[0].Peak; peak > 240*size.MiB {
		t.Errorf("the job holds 200 MiB, and its peak is %s", size.Format(peak))
	}
	asNobody := append([]string{"setpriv", "--reuid", "nobody", "--regid", "nogroup", "--clear-groups"}, command...)
	if other := harness.Run(t, s.enter(asNobody...), systemPath); other.Code != 1 || strings.Contains(other.Stdout, "peak_bytes") {
		t.Errorf("another user got %+v", other)
	}
	harness.WantText(t, s.asRoot(t, "find /home/shared/shmtop -type f"), job)
}

func testPublish(t *testing.T, s site, job string) {
	// The timer's second run is five minutes away, so the first must find that the job has ended.
	s.await(t, "sacct -X -j "+job, "COMPLETED")
	s.await(t, "shmtop publish --dry-run", "peak=")
	s.asRoot(t, recipe(t, "shmtop-publish.timer"))
	s.await(t, "job="+job+"; "+recipe(t, "sacct "), "peak=")
	s.await(t, "systemctl show --value -p ActiveState shmtop-publish.service", "inactive")
	s.await(t, "systemctl show -p SubState shmtop-publish.timer", "=waiting")
}

// testGuard raises a job's limit in the kernel, so that only the guard holds the job to its allocation.
func testGuard(t *testing.T, s site) {
	s.asRoot(t, "systemctl enable --now shmtop-guard")
	job := s.submit(t, `--mem=32M --wrap 'echo waiting; until [ -e raised ]; do sleep 1; done; dd if=/dev/zero bs=64M count=1 | sleep infinity'`)
	s.await(t, "cat /home/user/slurm-"+job+".out", "waiting")
	s.asRoot(t, "shmtop limit --job "+job+" 200M; touch /home/user/raised")
	s.await(t, "squeue -h -t failed,completed -j "+job+" -o %k", "shmtop-guard stopped")
}

func testExporterAlone(t *testing.T, s site, job string) {
	const states = "systemctl is-active shmtop-record shmtop-serve | xargs"
	harness.WantText(t, s.asRoot(t, "systemctl enable --now shmtop-serve; "+states), "inactive active\n")
	eventually(t, "the exporter has read all of another user's job", func() bool {
		return strings.Contains(get("http://127.0.0.1:9758/metrics"), `shmtop_job_complete{job_id="slurm:`+job+`"} 1`)
	})
	// Starting the target is what a boot does.
	harness.WantText(t, s.asRoot(t, "systemctl stop shmtop-serve; systemctl start multi-user.target; "+states), "active inactive\n")
}

func testUpgradeAndRemoval(t *testing.T, s site) {
	const pids = "systemctl show --value -p MainPID shmtop-record shmtop-guard shmtop-serve"
	before := strings.Fields(s.asRoot(t, pids))
	after := strings.Fields(s.asRoot(t, "dpkg -i dist/shmtop_*_amd64.deb >&2; "+pids))
	if after[0] == before[0] || after[0] == "0" || after[1] == before[1] || after[1] == "0" || after[2] != "0" {
		t.Errorf("the pids of the recorder, the guard and the stopped exporter went from %v to %v", before, after)
	}
	left := s.asRoot(t, "dpkg -r shmtop >&2; find /etc/systemd/system -type l; systemctl list-units --no-legend --state=active 'shmtop-*'")
	if left != "" {
		t.Errorf("the removal left:\n%s", left)
	}
	harness.WantText(t, s.asRoot(t, "find /var/lib/shmtop/ -type f"), ".json")
}
