package scan

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

const (
	recordedJobs    = 200
	processesPerJob = 2
	// The recorder may spend saved-up CPU time when the jobs start, so the measurement begins after warmUp.
	warmUp, measured = 15 * time.Second, 20 * time.Second
)

const scontrol = `#!/bin/sh
[ "$2" = config ] && echo "ClusterName = bench" && exit
echo "JobId=$4 JobName=sleep
   UserId=user(4242) GroupId=user(4242)
   SubmitTime=1577836800
   NodeList=n1
     Nodes=n1 CPU_IDs=0 Mem=1000"
`

// BenchmarkRecording measures shmtop serve --record on 200 jobs that never stop changing their memory.
//
// A benchmark cannot count on the right to make cgroups. So each job's cgroup is a directory with links to the memory files of the
// benchmark's own cgroup, which cost the kernel what a job's would, and with real processes of its own.
func BenchmarkRecording(b *testing.B) {
	own, err := new(cgroup.Hierarchy).Of(os.Getpid())
	if _, unreadable := own.Usage(); err != nil || unreadable != nil {
		b.Skip("the benchmark needs to run in a memory cgroup")
	}
	dir := b.TempDir()
	linkEntries(b, "/proc", dir+"/proc", func(name string) bool { return name[0] > '9' })
	linkEntries(b, own.Dir, dir+"/cgroup", func(name string) bool { return name == own.LimitFile() }) // its name tells the version
	for job := range recordedJobs {
		addJob(b, dir, own, job+1)
	}
	harness.Check(b, os.WriteFile(dir+"/scontrol", []byte(scontrol), 0o755))
	recorder := exec.Command(harness.Binary(b, "cmd/shmtop"), "serve", "--listen", "0", "--record", dir+"/records",
		"--proc", dir+"/proc", "--cgroup-root", dir+"/cgroup")
	recorder.Env, recorder.Stderr = []string{"PATH=" + dir}, os.Stderr
	start(b, recorder)
	process, err := procfs.NewProc(recorder.Process.Pid)
	harness.Check(b, err)

	changeMemory(b, warmUp)
	before, err := process.Stat()
	harness.Check(b, err)
	changeMemory(b, measured)
	after, err := process.Stat()
	harness.Check(b, err)
	status, err := process.NewStatus()
	harness.Check(b, err)

	records, _ := filepath.Glob(dir + "/records/*/*/4242/*.json") // the pattern is valid
	if len(records) != recordedJobs {
		b.Fatalf("there are %d records of %d jobs", len(records), recordedJobs)
	}
	for _, path := range records {
		text, err := os.ReadFile(path)
		if err != nil || !strings.Contains(string(text), `"peak_processes":`+strconv.Itoa(processesPerJob)) {
			b.Fatalf("a record has no sample of its processes (%v): %s", err, text)
		}
	}
	share, peak := 100*(after.CPUTime()-before.CPUTime())/measured.Seconds(), float64(status.VmHWM)/size.MiB
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(before.CPUTime(), "start-CPU-s")
	b.ReportMetric(share, "%core")
	b.ReportMetric(peak, "peak-MiB")
	b.Logf("%.2f%% of a core and %.0f MiB", share, peak)
	if share >= 1 || peak >= 50 {
		b.Error("recording misses its target of 1% of a core and 50 MiB")
	}
}

// addJob starts a job's processes, and shows them in a cgroup of Slurm's below dir/cgroup and dir/proc.
func addJob(b *testing.B, dir string, own cgroup.Group, number int) {
	job, hierarchy := fmt.Sprintf("/system.slice/n1_slurmstepd.scope/job_%d", number), "0::"
	if own.Version == cgroup.V1 {
		job, hierarchy = fmt.Sprintf("/slurm_n1/uid_4242/job_%d", number), "1:memory:"
	}
	task := job + "/step_batch/user/task_0"
	linkEntries(b, own.Dir, dir+"/cgroup"+job, func(name string) bool { return strings.HasPrefix(name, "memory.") })
	var pids string
	for range processesPerJob {
		sleeper := exec.Command("sleep", "600")
		start(b, sleeper)
		pid := strconv.Itoa(sleeper.Process.Pid)
		pids += pid + "\n"
		linkEntries(b, "/proc/"+pid, dir+"/proc/"+pid, func(name string) bool { return name != "cgroup" })
		harness.Check(b, os.WriteFile(dir+"/proc/"+pid+"/cgroup", []byte(hierarchy+task+"\n"), 0o644))
	}
	harness.Check(b, os.MkdirAll(dir+"/cgroup"+task, 0o755))
	harness.Check(b, os.WriteFile(dir+"/cgroup"+task+"/cgroup.procs", []byte(pids), 0o644))
}

// linkEntries makes a directory with links to some entries of another.
func linkEntries(b *testing.B, from, to string, wanted func(name string) bool) {
	entries, err := os.ReadDir(from)
	harness.Check(b, err)
	harness.Check(b, os.MkdirAll(to, 0o755))
	for _, entry := range entries {
		if wanted(entry.Name()) {
			harness.Check(b, os.Symlink(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())))
		}
	}
}

// changeMemory takes and frees memory in the benchmark's cgroup, ten times a second.
func changeMemory(b *testing.B, duration time.Duration) {
	for began, i := time.Now(), 0; time.Since(began) < duration; i++ {
		memory, err := syscall.Mmap(-1, 0, (1+i%16)*4*size.MiB, syscall.PROT_READ|syscall.PROT_WRITE,
			syscall.MAP_PRIVATE|syscall.MAP_ANON|syscall.MAP_POPULATE)
		harness.Check(b, err)
		time.Sleep(100 * time.Millisecond)
		harness.Check(b, syscall.Munmap(memory))
	}
}
