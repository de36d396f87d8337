//go:build system

package slurm

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/internal/manual"
)

// wantDiagnosis adds --json to a line that calls shmtop doctor, and checks the version, source and both counts.
func wantDiagnosis(t *testing.T, line, want string) {
	t.Helper()
	var d struct {
		Source  string `json:"slurm_source"`
		Version string `json:"slurm_version"`
		Slurm   []struct{ Counted string }
	}
	text := shell(t, strings.TrimSpace(line)+" --json", "draft=/etc/slurm").Stdout
	if err := json.Unmarshal([]byte(text), &d); err != nil || len(d.Slurm) < 2 {
		t.Fatalf("%v in %s", err, text)
	}
	if got := strings.Join([]string{d.Version, d.Source, d.Slurm[0].Counted, d.Slurm[1].Counted}, "; "); !strings.HasSuffix(got, want) {
		t.Errorf("%s: got %q, want %q", line, got, want)
	}
}

func testDoctorAndLimit(t *testing.T) {
	page := inRepository("docs/administrators.md")
	reported := "not at all"
	if strings.Contains(shell(t, "sinfo --version").Stdout, newSlurm) {
		reported = "once"
	}
	wantDiagnosis(t, manual.Recipe(t, page, "shmtop doctor\n"), "; scontrol show config; "+reported+"; once")
	wantDiagnosis(t, manual.Recipe(t, page, "--slurm-conf"), "23.11; /etc/slurm/slurm.conf and /etc/slurm/cgroup.conf; once; once")

	// The job takes more than its --mem once its limit has been raised.
	j := submit(t, `sbatch --mem=32M --wrap 'echo waiting; until [ -e raised ]; do sleep 1; done; `+
		`dd if=/dev/zero of=/dev/null bs=48M count=1'`)
	j.awaitOutput("waiting", 1)
	raise := []string{"shmtop", "limit", "--job", j.id, "96M"}
	harness.WantText(t, harness.Run(t, guest.AsUser(raise)).Stderr, "no permission", "belongs to root")
	harness.WantText(t, harness.Succeed(t, raise).Stdout, "/step_batch/user/memory.high to 96 MiB (from 32 MiB)", "Slurm's record")
	write(t, "raised", "")
	j.wantEnd("COMPLETED")
}
