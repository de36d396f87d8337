// Package guest lets a system test re-run itself in a throwaway virtual machine (see tests/guest),
// where it may change cgroups and kernel settings and use Slurm.
package guest

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// insideVariable is set in the guest, to the name of the test for which it was booted.
const insideVariable = "ONECOPY_TEST_GUEST"

// The guest's ordinary account.
const (
	User = "user"
	UID  = 4242 // and its group id
)

// DiskDir is where Options.Disk mounts its file system.
const DiskDir = "/run/disk"

// defaultTimeout is long, because it only has to catch hangs.
const defaultTimeout = 25 * time.Minute

// Options describes a guest. The zero value runs the test as root on cgroup v2, with 4 GiB and no Slurm.
type Options struct {
	Commands   []string // what the test asks of harness.Binary, such as "cmd/launch"; built on the host
	AsUser     bool     // run the whole test as User
	CgroupV1   bool
	Slurm      bool
	Slurmdbd   bool          // Slurm, whenever it starts, keeps its accounts with slurmdbd and MariaDB
	SlurmConf  []string      // lines added to slurm.conf; they imply Slurm
	CgroupConf []string      // lines added to Slurm's cgroup.conf; they imply Slurm
	Memory     string        // such as "2G"
	Disk       bool          // mount a file system at DiskDir, whose files are cache and not shared memory
	Args       []string      // flags for the test binary in the guest
	Timeout    time.Duration // for the whole boot, if not 25 minutes
	Output     io.Writer     // gets the guest's output as it comes, in place of the test's log
}

// Enter reports whether the test is in the guest. On the host it boots one, runs this test or subtest
// in it, fails if that fails, and returns false: the caller then returns.
// The package's TestMain must be harness.Main. In the guest the test starts in a directory without testdata.
func Enter(t *testing.T, options Options) bool {
	t.Helper()
	if booted := os.Getenv(insideVariable); booted != "" {
		if booted != t.Name() {
			t.Fatalf("already in the guest of %s", booted)
		}
		return true
	}
	dir := stage(t, options.Commands)
	command := []string{
		"env", insideVariable + "=" + t.Name(), harness.BinDirVariable + "=" + dir,
		filepath.Join(dir, "system.test"), "-test.v", "-test.run", exactly(t.Name()),
	}
	command = append(command, options.Args...)
	if options.AsUser {
		command = AsUser(command)
	}
	run := exec.Command(filepath.Join(harness.Root(t), "tests/guest/run"), append(options.flags(), command...)...)
	run.Dir = dir
	var output bytes.Buffer
	run.Stdout = io.MultiWriter(&output, cmp.Or(options.Output, io.Discard))
	run.Stderr = run.Stdout
	err := run.Run()
	shown := strings.TrimSpace(output.String())
	passed := err == nil && strings.Contains(shown, "--- PASS: "+t.Name()+" ") && !strings.Contains(shown, "--- SKIP")
	if !testing.Verbose() {
		shown = withoutPassedTests(shown)
	}
	if options.Output == nil {
		// The prefix keeps go test from reading the guest's PASS and FAIL lines as its own.
		t.Log(strings.ReplaceAll("\n"+shown, "\n", "\nguest: "))
	}
	if !passed {
		t.Fatalf("the test did not pass in the guest (%v)", err)
	}
	return false
}

// withoutPassedTests removes the lines of tests that passed from the output of go test -v.
func withoutPassedTests(output string) string {
	var kept strings.Builder
	passed := false
	for line := range strings.Lines(output) {
		verdict := strings.TrimSpace(line)
		if words := strings.Fields(line); len(words) == 3 && words[0] == "===" {
			passed = strings.Contains(output, "--- PASS: "+words[2]+" ")
		} else if strings.HasPrefix(verdict, "--- ") {
			passed = strings.HasPrefix(verdict, "--- PASS")
		}
		if !passed {
			kept.WriteString(line)
		}
	}
	return kept.String()
}

// AsUser returns the command line with which root runs command as User, in the same process.
func AsUser(command []string) []string {
	return append([]string{
		"setpriv", "--reuid", User, "--regid", User, "--init-groups",
		"env", "HOME=/home/" + User, "USER=" + User, "LOGNAME=" + User,
	}, command...)
}

func (o Options) flags() []string {
	var flags []string
	if o.CgroupV1 {
		flags = append(flags, "--cgroup", "v1")
	}
	if o.Slurm {
		flags = append(flags, "--slurm")
	}
	if o.Slurmdbd {
		flags = append(flags, "--slurmdbd")
	}
	for _, line := range o.SlurmConf {
		flags = append(flags, "--slurm-conf", line)
	}
	for _, line := range o.CgroupConf {
		flags = append(flags, "--cgroup-conf", line)
	}
	if o.Memory != "" {
		flags = append(flags, "--memory", o.Memory)
	}
	if o.Disk {
		flags = append(flags, "--disk")
	}
	return append(flags, "--timeout", fmt.Sprint(int(cmp.Or(o.Timeout, defaultTimeout).Seconds())), "--")
}

// stage copies the test binary and the commands to a directory that User can enter, unlike go test's own.
func stage(t *testing.T, commands []string) string {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "onecopy-guest-")
	harness.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	harness.Check(t, os.Chmod(dir, 0o755))
	install := func(from, name string) {
		harness.Succeed(t, []string{"install", "-m", "755", from, filepath.Join(dir, name)})
	}
	self, err := os.Executable()
	harness.Check(t, err)
	install(self, "system.test")
	for _, command := range commands {
		install(harness.Binary(t, command), filepath.Base(command))
	}
	return dir
}

// exactly returns the -test.run pattern that selects one test and its subtests.
func exactly(name string) string {
	return "^" + strings.ReplaceAll(regexp.QuoteMeta(name), "/", "$/^") + "$"
}
