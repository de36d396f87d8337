//go:build system

package services

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// site is a PID namespace in the guest, in which systemd is process 1 and Slurm runs.
type site struct {
	pid string // systemd's, outside the namespace
}

func boot(t *testing.T) site {
	t.Helper()
	unshare := harness.Start(t, []string{
		"unshare", "--pid", "--kill-child", "--mount-proc", *repository + "/tests/system/services/testdata/boot",
	})
	t.Cleanup(func() { t.Log(unshare.Stdout(), unshare.Stderr()) })
	eventually(t, "systemd listens", func() bool {
		_, err := os.Stat("/run/systemd/private")
		return err == nil
	})
	children, err := os.ReadFile(fmt.Sprintf("/proc/%[1]d/task/%[1]d/children", unshare.Pid))
	harness.Check(t, err)
	s := site{strings.TrimSpace(string(children))}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(harness.Run(t, s.enter("journalctl", "--unit", "shmtop-*")).Stdout)
		}
	})
	s.asRoot(t, "systemctl start multi-user.target")
	return s
}

func (s site) enter(command ...string) []string {
	return append([]string{"nsenter", "--target", s.pid, "--pid", "--mount"}, command...)
}

// asRoot runs a script in the directory that holds dist, and returns its output.
func (s site) asRoot(t *testing.T, script string) string {
	t.Helper()
	return harness.Succeed(t, s.enter("env", "-C", *built, "sh", "-ec", script), systemPath).Stdout
}

// asUser runs a script in the ordinary user's home, and returns its output.
func (s site) asUser(t *testing.T, script string) string {
	t.Helper()
	return harness.Succeed(t, s.enter(guest.AsUser([]string{"sh", "-ec", "cd\n" + script})...), systemPath).Stdout
}

// await runs a script as root until its output contains text.
func (s site) await(t *testing.T, script, text string) {
	t.Helper()
	eventually(t, fmt.Sprintf("%q prints %q", script, text), func() bool {
		return strings.Contains(harness.Run(t, s.enter("sh", "-c", script), systemPath).Stdout, text)
	})
}

// eventually pauses between tries, since each is expensive under emulation.
func eventually(t *testing.T, what string, reached func() bool) {
	t.Helper()
	harness.Eventually(t, what, func() bool {
		if reached() {
			return true
		}
		time.Sleep(500 * time.Millisecond)
		return false
	})
}

// submit runs sbatch as the ordinary user, and returns the job's id.
func (s site) submit(t *testing.T, arguments string) string {
	t.Helper()
	return strings.TrimSpace(s.asUser(t, "sbatch --parsable "+arguments))
}
