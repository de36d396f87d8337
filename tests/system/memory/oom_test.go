//go:build system

package memory

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/oom"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// countKills watches a cgroup, and answers each line of input with the kills so far.
func countKills(args []string) error {
	watch := oom.BeginIn(args[0])
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		fmt.Println(cmp.Or(watch.Kills(), &oom.Event{}).Kills)
	}
	return nil
}

// killCounter is a running countKills.
type killCounter struct {
	*harness.Process
	t     *testing.T
	asked int
}

func (c *killCounter) want(when, kills string) {
	c.t.Helper()
	_, err := io.WriteString(c.Stdin, "\n")
	harness.Check(c.t, err)
	c.asked++
	if got := strings.Fields(c.AwaitOutput("\n", c.asked))[c.asked-1]; got != kills {
		c.t.Errorf("%s: got %s kills, want %s", when, got, kills)
	}
}

// whileStopped runs a function while the counting process is stopped, as if that process were waiting for memory.
func (c *killCounter) whileStopped(run func()) {
	c.Signal(syscall.SIGSTOP)
	harness.Eventually(c.t, "the counter stops", func() bool {
		status, _ := os.ReadFile(fmt.Sprint("/proc/", c.Pid, "/status"))
		return strings.Contains(string(status), "(stopped)")
	})
	run()
	c.Signal(syscall.SIGCONT)
}

// child creates a cgroup below j, with a "task" below that.
func (j job) child(name, limit string) job {
	j.Dir, j.Path = filepath.Join(j.Dir, name), filepath.Join(j.Path, name)
	harness.Check(j.t, os.MkdirAll(j.Dir+"/task", 0o755))
	if j.Version == cgroup.V2 {
		j.set("cgroup.subtree_control", "+memory")
	}
	j.limit(limit)
	return j
}

func (j job) overrun() {
	if result := harness.Run(j.t, j.inside(hold("heap", "100"))); result.Code != 137 {
		j.t.Fatalf("the kernel did not kill: %+v", result)
	}
}

func (j job) remove() {
	harness.Check(j.t, os.Remove(j.Dir+"/task"))
	harness.Check(j.t, os.Remove(j.Dir))
}

func testOOMKillInARemovedCgroup(t *testing.T, version cgroup.Version) {
	parent := newJob(t, version)
	parent.limit("32M")
	j := parent.child("job", "16M")
	j.child("earlier", "8M").overrun()
	counter := killCounter{Process: harness.Start(t, guest.AsUser(harness.Program("count-kills", j.Path))), t: t}
	counter.want("at the start", "0")

	step := j.child("step", "1G")
	counter.want("with a new step", "0")
	counter.whileStopped(func() {
		parent.child("sibling", "1G").overrun()
		step.remove()
	})
	counter.want("after a sibling's kill at the parent's limit", "0")

	step = j.child("step", "8M")
	counter.want("with a step of the same name", "0") // a cgroup that is gone before it was seen leaves no trace of its own limit
	step.overrun()
	step.remove()
	counter.want("after a kill at the step's limit", "1")

	counter.whileStopped(func() {
		step = j.child("step", "1G")
		step.overrun()
		step.remove()
	})
	counter.want("after a kill at the job's limit, in a step that was never seen", "2")

	step = j.child("step", "8M")
	counter.want("with another step", "2")
	counter.whileStopped(func() {
		step.overrun()
		step.remove()
		j.child("next", "1G").start(hold("heap", "1")) // meanwhile the kernel signals the removal
	})
	counter.want("after a kill at the step's limit, whose counter was never read", "3")

	j.limit("1G")
	step = j.child("step", "1G")
	step.overrun()
	counter.want("after a kill at the parent's limit", "4")
	step.remove()
	counter.want("after the removal of that step", "4")
}
