//go:build system

package memory

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/internal/manual"
)

// inRepository finds a file of the repository from inside the guest.
func inRepository(t *testing.T, name string) string {
	program, err := exec.LookPath("onecopy-hold")
	harness.Check(t, err)
	return filepath.Join(filepath.Dir(program), "repository", name)
}

// runRecipe runs the recipe of the administrators' page that has some text in it, and returns its output.
func runRecipe(t *testing.T, dir, text string, env ...string) string {
	script := manual.Recipe(t, inRepository(t, "docs/administrators.md"), text)
	path := "PATH=" + filepath.Dir(harness.Binary(t, "cmd/shmtop")) + ":" + os.Getenv("PATH")
	return harness.Succeed(t, []string{"env", "-C", dir, "sh", "-ec", script}, append(env, path)...).Stdout
}

func testDoctor(t *testing.T, version cgroup.Version) {
	const yama = "/proc/sys/kernel/yama/ptrace_scope"
	harness.Check(t, os.WriteFile(yama, []byte("2"), 0o644))
	harness.Succeed(t, []string{"mount", "-o", "remount,hidepid=2", "/proc"})
	harness.Succeed(t, []string{"mount", "-o", "remount,size=64M", "/dev/shm"})
	t.Cleanup(func() {
		harness.Succeed(t, []string{"sh", "-ec", "echo 0 >" + yama + "; mount -o remount,hidepid=0 /proc; mount -o remount,size=50% /dev/shm"})
	})
	// With no scontrol to ask.
	page := harness.Succeed(t, shmtop(t, "doctor"), "PATH=/nowhere").Stdout
	t.Log(page)
	for _, want := range []string{fmt.Sprintf("Version %d.", version), "MADV_COLLAPSE", "ptrace_scope=2", "of 64 MiB is free", "hidepid=invisible"} {
		if !strings.Contains(page, want) {
			t.Errorf("no %q", want)
		}
	}
}

// The unit's account and capabilities must be enough to see all of another user's memory.
func testServeUnit(t *testing.T, version cgroup.Version) {
	j := newJob(t, version)
	j.limit("100M")
	j.start(hold("unmapped-anonymous", "32"))
	server := harness.Start(t, manual.Service(t, inRepository(t, "."), "shmtop-serve.service"))
	var page []byte
	harness.Eventually(t, "the exporter answers", func() bool {
		response, err := http.Get("http://127.0.0.1:9758/metrics")
		if err != nil {
			return false
		}
		defer response.Body.Close()
		page, err = io.ReadAll(response.Body)
		return err == nil
	})
	if want := fmt.Sprintf("shmtop_job_exact{job_id=%q} 1", "cgroup:"+j.Path); !strings.Contains(string(page), want) {
		t.Errorf("no %s in %s%s", want, page, server.Stderr())
	}
}
