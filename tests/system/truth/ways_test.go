//go:build system

package truth

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// way is the kind of cgroup in which a job runs.
type way string

const (
	own    way = "own"
	shared way = "shared"
	slurm  way = "slurm"
)

var allWays = []way{own, shared, slurm}

func (w way) run(t *testing.T, j job) outcome {
	return map[way]func(*testing.T, job) outcome{own: runInOwnCgroup, shared: runInSharedCgroup, slurm: runInSlurm}[w](t, j)
}

func runInOwnCgroup(t *testing.T, j job) outcome {
	cgroup := newCgroup(t, j.limit)
	stop := pollCharge(t, cgroup, func() (int64, error) { return 0, nil })
	result := harness.Run(t, inCgroup(cgroup, j.command))
	truth := stop()
	j.wantFinished(cgroup, result.Code, result.Stdout+result.Stderr)
	return j.outcome(truth, result.Stderr)
}

// runInSharedCgroup takes the truth to be the cgroup's charge, less the background process's memory and shmtop's own.
func runInSharedCgroup(t *testing.T, j job) outcome {
	cgroup := newCgroup(t, j.limit)
	background := startBackground(t, cgroup)
	shmtop := harness.Start(t, inCgroup(cgroup, j.command))
	var overhead int64
	stop := pollCharge(t, cgroup, func() (int64, error) {
		// An exiting process shows no memory while it is still charged for it, so the last figure stays.
		overhead = cmp.Or(privateMemory(shmtop.Pid), overhead)
		held, err := background.maxHeld()
		return held + overhead, err
	})
	harness.Check(t, shmtop.Stdin.Close())
	result := shmtop.Wait()
	truth := stop()
	j.wantFinished(cgroup, result.Code, result.Stdout+result.Stderr)
	if !background.running() {
		t.Fatalf("the background process ended early: %s", background.process.Stderr())
	}
	return j.outcome(truth, result.Stderr)
}

func runInSlurm(t *testing.T, j job) outcome {
	batch := submit(t, j)
	stopCharge := pollCharge(t, batch.cgroup, func() (int64, error) { return 0, nil })
	stopRSS := pollSumOfRSS(t, batch.cgroup+"/step_batch/user/task_0")
	stopSmem := pollSmem(t)
	output := batch.wait()
	o := j.outcome(stopCharge(), output)
	o.tools = toolFigures{sumOfRSS: stopRSS(), smem: stopSmem(), time: timeMaxRSS(j), sstat: sstatMaxRSS(t, batch.id)}
	return o
}

// newCgroup makes a cgroup, whose processes are killed when the test ends.
func newCgroup(t *testing.T, limit int64) string {
	dir, err := os.MkdirTemp("/sys/fs/cgroup", "truth-")
	harness.Check(t, err)
	t.Cleanup(func() {
		harness.Check(t, os.WriteFile(dir+"/cgroup.kill", []byte("1"), 0))
		harness.Eventually(t, "the cgroup is empty", func() bool { return os.Remove(dir) == nil })
	})
	harness.Check(t, os.Chmod(dir, 0o755))
	harness.Check(t, os.WriteFile(dir+"/memory.max", fmt.Append(nil, limit), 0))
	return dir
}

// inCgroup returns the command line that runs command in a cgroup as the ordinary user, all in one process.
func inCgroup(cgroup string, command []string) []string {
	return append([]string{"sh", "-c", `echo $$ >"$0/cgroup.procs" && exec "$@"`, cgroup}, guest.AsUser(command)...)
}

// privateMemory returns a process's anonymous memory and page tables, which are 0 once it has exited.
func privateMemory(pid int) int64 {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	kibibytes, _ := sumOfFields(string(status), "RssAnon:", "VmPTE:")
	return kibibytes * size.KiB
}
