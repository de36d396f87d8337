//go:build system

// Package memory compares shmtop's figures with the kernel's own, in real cgroups of both versions.
package memory

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m, harness.Programs{"count-kills": countKills}) }

func TestOnCgroup(t *testing.T) {
	compilePrograms(t)
	t.Run("v2", func(t *testing.T) { testAll(t, cgroup.V2) })
	t.Run("v1", func(t *testing.T) { testAll(t, cgroup.V1) })
}

func testAll(t *testing.T, version cgroup.Version) {
	t.Parallel() // a guest runs one check at a time, and so keeps about one CPU busy
	if !guest.Enter(t, guest.Options{Commands: []string{"cmd/launch", "cmd/shmtop"}, CgroupV1: version == cgroup.V1}) {
		return
	}
	t.Run("limit", func(t *testing.T) { testLimit(t, version) })
	t.Run("doctor", func(t *testing.T) { testDoctor(t, version) })
	// The checks that do not depend on the cgroup version are divided between the two guests.
	if version == cgroup.V1 {
		t.Run("limit recipes", func(t *testing.T) { testLimitRecipes(t, version) })
		t.Run("serve unit", func(t *testing.T) { testServeUnit(t, version) })
		t.Run("NUMA balancing", func(t *testing.T) { testForkUnderNUMABalancing(t, version) })
		t.Run("OOM kill in a step", testOOMKillInAStep)
		t.Run("hugetlb", func(t *testing.T) { testHugetlb(t, version) })
	} else {
		t.Run("swap", testSwap)
		t.Run("busy other process", testBusyOtherProcess)
		t.Run("earlier files", testEarlierFiles)
		t.Run("only attributed memory stops a job", testOnlyAttributedMemoryStopsAJob)
		t.Run("hidepid", testRunLimitUnderHidepid)
		t.Run("need", func(t *testing.T) { testNeed(t, version) })
	}
	t.Run("unheld memory", func(t *testing.T) { testUnheldMemory(t, version) })
	t.Run("half huge pages", func(t *testing.T) { testHalfHugePages(t, version) })
	t.Run("cgroup figures", func(t *testing.T) { testCgroupFigures(t, version) })
	t.Run("OOM kill", func(t *testing.T) { testOOMKill(t, version) })
	t.Run("OOM kill in a removed cgroup", func(t *testing.T) { testOOMKillInARemovedCgroup(t, version) })
	t.Run("cgroup peak", func(t *testing.T) { testCgroupPeak(t, version) })
}

// compilePrograms builds the C programs on the host, and puts them in the PATH that the guest inherits.
// It also puts a link to the repository in that directory; see inRepository.
func compilePrograms(t *testing.T) {
	if _, err := exec.LookPath("onecopy-hold"); err == nil {
		return
	}
	dir, err := os.MkdirTemp("/tmp", "onecopy-programs-")
	harness.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	harness.Check(t, os.Chmod(dir, 0o755))
	for name, compiler := range map[string]string{"hold": "gcc", "window": "mpicc.mpich"} {
		harness.Succeed(t, []string{compiler, "-O1", "-o", dir + "/onecopy-" + name, "testdata/" + name + ".c"})
	}
	harness.Check(t, os.Symlink(harness.Root(t), dir+"/repository"))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
}

func hold(kind, mebibytes string) []string { return []string{"onecopy-hold", kind, mebibytes} }

func shmtop(t *testing.T, args ...string) []string {
	return append([]string{harness.Binary(t, "cmd/shmtop")}, args...)
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

// wantNear fails unless a figure is within 3% of the kernel's.
func wantNear(t *testing.T, what string, got *int64, kernel int64) {
	t.Helper()
	if got == nil {
		t.Fatalf("%s is unknown", what)
	}
	report, percent := t.Logf, 100*float64(*got-kernel)/float64(kernel)
	if percent < -3 || percent > 3 {
		report = t.Errorf
	}
	report("%s is %s, and the kernel says %s (%+.1f%%)", what, size.Format(*got), size.Format(kernel), percent)
}

// job is a cgroup with a child, in which its processes run, as under Slurm.
type job struct {
	cgroup.Group
	t *testing.T
}

func newJob(t *testing.T, version cgroup.Version) job {
	j := job{cgroup.Group{Version: version}, t}
	dir, err := os.MkdirTemp(j.pick("/sys/fs/cgroup/memory", "/sys/fs/cgroup"), "test-")
	harness.Check(t, err)
	j.Dir, j.Path = dir, "/"+filepath.Base(dir)
	harness.Check(t, os.Chmod(dir, 0o755))
	harness.Check(t, os.Mkdir(dir+"/task", 0o755))
	if version == cgroup.V2 {
		j.set("cgroup.subtree_control", "+memory")
	}
	return j
}

func (j job) pick(v1, v2 string) string {
	if j.Version == cgroup.V1 {
		return v1
	}
	return v2
}

func (j job) trySet(file, text string) error {
	return os.WriteFile(filepath.Join(j.Dir, file), []byte(text), 0o644)
}

func (j job) set(file, text string) { harness.Check(j.t, j.trySet(file, text)) }

func (j job) limitFile() string { return j.pick("memory.limit_in_bytes", "memory.max") }

func (j job) limit(text string) { j.set(j.limitFile(), text) }

// inside returns the command line that runs command in the job, as the ordinary user.
func (j job) inside(command []string) []string {
	return append([]string{"sh", "-c", `echo $$ >"$0" && exec "$@"`, j.Dir + "/task/cgroup.procs"}, guest.AsUser(command)...)
}

// start runs a command in the job until the test ends, and waits until it holds its memory.
func (j job) start(command []string) *harness.Process {
	p := harness.Start(j.t, j.inside(command), "UCX_TLS=self,sm")
	j.t.Cleanup(func() {
		_ = p.Stdin.Close()
		p.Wait()
	})
	p.AwaitOutput("ready", 1)
	return p
}

// charge returns what the kernel has charged to the job, and how much of that it could drop.
func (j job) charge() (charged, reclaimable int64) {
	charged, err := j.Value(j.pick("memory.usage_in_bytes", "memory.current"))
	harness.Check(j.t, err)
	stat, err := j.Counters("memory.stat")
	harness.Check(j.t, err)
	prefix := j.pick("total_", "")
	return charged, stat[prefix+"active_file"] + stat[prefix+"inactive_file"] + stat["slab_reclaimable"]
}
