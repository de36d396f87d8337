//go:build system

package slurm

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

const (
	recordedDir = guest.DiskDir + "/records"
	// requestLog has a line for each scontrol command of the recorder.
	requestLog = "/run/requests"
)

// nodeRecord has the keys of a record that the checks look at.
type nodeRecord struct {
	Job struct {
		ID, Name, User, Partition string
		Restarts                  int
	}
	Node    string
	Start   time.Time
	Running bool
	Report  struct {
		request
		Peak     int64    `json:"peak_bytes"`
		Exact    bool     `json:"exact"`
		Complete bool     `json:"complete"`
		Gaps     []string `json:"gaps"`
		Parts    struct {
			Files int64 `json:"tmpfs_file_bytes"`
			Other int64 `json:"other_shared_bytes"`
		} `json:"peak_breakdown"`
		OOM struct{ Kills int }
	}
	Growth    []struct{ What string }
	Leftovers []struct{ Path string }
}

// nodeRecorder is a running shmtop serve --record.
type nodeRecorder struct {
	*harness.Process
	test *testing.T // the one that outlives the checks
	url  string
}

// TestRecorder compares the records of shmtop serve --record with the kernel's figures, on a disk that can be filled and frozen.
func TestRecorder(t *testing.T) {
	for _, version := range []string{"v2", "v1"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			conf := []string{"SchedulerParameters=sched_interval=1,batch_sched_delay=0", "PrivateData=jobs"}
			if !guest.Enter(t, guest.Options{Commands: []string{"cmd/shmtop"}, SlurmConf: conf, Disk: true, CgroupV1: version == "v1"}) {
				return
			}
			r := &nodeRecorder{test: t}
			r.start()
			t.Run("truth and restart", r.checkTruthAndRestart)
			t.Run("out of memory", r.checkOutOfMemory)
			if version == "v2" {
				t.Run("full and frozen disk", r.checkBadDisk)
			} else {
				t.Run("steps and requeue", r.checkStepsAndRequeue)
			}
		})
	}
}

func (r *nodeRecorder) start() {
	t := r.test
	scontrol, err := exec.LookPath("scontrol")
	harness.Check(t, err)
	wrapper := fmt.Sprintf("#!/bin/sh\necho \"$*\" >>%s\nexec %s \"$@\"\n", requestLog, scontrol)
	harness.Check(t, os.WriteFile("/run/scontrol", []byte(wrapper), 0o755))
	process := harness.Start(t, []string{harness.Binary(t, "cmd/shmtop"), "serve", "--listen", "0", "--record", recordedDir},
		"PATH=/run:"+os.Getenv("PATH"))
	t.Cleanup(func() { t.Log(process.Stderr()) })
	awaitLog(t, process, "/metrics")
	r.Process, r.url = process, regexp.MustCompile(`http://\S+`).FindString(process.Stderr())
}

// awaitMetrics scrapes until a line matches each pattern.
func (r *nodeRecorder) awaitMetrics(t *testing.T, patterns ...string) {
	t.Helper()
	harness.Eventually(t, "the metrics have "+strings.Join(patterns, " and "), func() bool {
		time.Sleep(200 * time.Millisecond)
		response, err := http.Get(r.url)
		harness.Check(t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		harness.Check(t, err)
		return !slices.ContainsFunc(patterns, func(pattern string) bool { return !regexp.MustCompile(`(?m)^shmtop_` + pattern).Match(text) })
	})
}

// records returns a job's records, oldest first.
func (j job) records() (records []nodeRecord) {
	paths, _ := filepath.Glob(recordedDir + "/*/*/*/*." + j.id + ".*.json") // the pattern is valid
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if errors.Is(err, os.ErrNotExist) { // a save has moved it
			continue
		}
		var r nodeRecord
		harness.Check(j.t, errors.Join(err, json.Unmarshal(text, &r)))
		records = append(records, r)
	}
	slices.SortFunc(records, func(a, b nodeRecord) int { return a.Start.Compare(b.Start) })
	return records
}

// awaitRecord waits until the job has count records, of which the last is described by the controller and is as wanted.
func (j job) awaitRecord(count int, what string, wanted func(nodeRecord) bool) nodeRecord {
	j.t.Helper()
	var records []nodeRecord
	defer func() { j.t.Logf("the records of job %s: %+v", j.id, records) }()
	harness.Eventually(j.t, "the record of job "+j.id+" "+what, func() bool {
		time.Sleep(100 * time.Millisecond)
		records = j.records()
		return len(records) == count && records[count-1].Job.Name != "" && wanted(records[count-1])
	})
	return records[count-1]
}

func hasEnded(r nodeRecord) bool { return !r.Running }

func holds(mebibytes int64) func(nodeRecord) bool {
	return func(r nodeRecord) bool { return r.Running && r.Report.Peak >= mebibytes*size.MiB }
}

func (j job) wantRequests(want int) {
	j.t.Helper()
	if got := strings.Count(read(j.t, requestLog), "show job "+j.id+"\n"); got != want {
		j.t.Errorf("the recorder asked %d times about job %s, want %d", got, j.id, want)
	}
}

// kernelFigures returns what the job's cgroup is charged on n1, and how much of that is cache.
func (j job) kernelFigures() (charged, cache int64) {
	dir, chargeFile := "/sys/fs/cgroup/system.slice/n1_slurmstepd.scope/job_"+j.id, "memory.current"
	caches := "active_file|inactive_file|slab_reclaimable"
	if _, err := os.Stat(dir); err != nil {
		dir, chargeFile = fmt.Sprintf("/sys/fs/cgroup/memory/slurm_n1/uid_%d/job_%s", guest.UID, j.id), "memory.usage_in_bytes"
		caches = "total_active_file|total_inactive_file"
	}
	number := func(text string) int64 {
		value, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
		harness.Check(j.t, err)
		return value
	}
	for _, line := range regexp.MustCompile(`(?m)^(?:`+caches+`) (\d+)`).FindAllStringSubmatch(read(j.t, dir+"/memory.stat"), -1) {
		cache += number(line[1])
	}
	return number(read(j.t, dir+"/"+chargeFile)), cache
}

// The job has private memory, a file in /dev/shm that nobody holds, and page cache. The recorder is killed after the job's peak.
func (r *nodeRecorder) checkTruthAndRestart(t *testing.T) {
	write(t, "truth.sh", "#!/bin/sh\nfallocate -l 60M /dev/shm/closed\ndd if=/dev/zero of="+guest.DiskDir+"/cache bs=1M count=50\n"+
		taking(40, "shrink")+"\necho shrunk\n"+taking(1, "finish")+"\n")
	j := submit(t, "sbatch --array=7 -w n1 --mem=400M --job-name='a \"name\"' --output=slurm-%A.out truth.sh")
	j.awaitOutput("holding", 1)
	charged, cache := j.kernelFigures()
	need := charged - cache
	if cache < 50*size.MiB || need < 100*size.MiB {
		t.Fatalf("the kernel has %s of cache and %s else", size.Format(cache), size.Format(need))
	}
	j.awaitRecord(1, "has the peak", func(r nodeRecord) bool {
		return holds(100)(r) && r.Report.Parts.Files+r.Report.Parts.Other > 58*size.MiB
	})
	r.Signal(syscall.SIGKILL)
	r.Wait()
	write(t, "shrink", "")
	j.awaitOutput("holding", 2)
	r.start()
	id := `job_id="slurm:` + j.id + `"`
	r.awaitMetrics(t, `job_requested_bytes{`+id+`} 4.194304e\+08`, `job_peak_bytes{`+id+`} 1\.\d*e\+08`,
		fmt.Sprintf(`job_slurm_info{account="",array_job_id="%s",array_task_id="7",%s,jobid="%[1]s",partition="main",slurmjobid="%[1]s",user="user"}`,
			j.id, id))
	write(t, "finish", "")

	got := j.awaitRecord(1, "has ended", hasEnded)
	t.Logf("the peak is %d, and the kernel's figure %d", got.Report.Peak, need)
	least, most := need-accounting.Tolerance(need), need+accounting.Tolerance(need)
	if !got.Report.Exact { // the tolerance has been added to it
		most += accounting.Tolerance(need)
	}
	if got.Report.Peak < least || got.Report.Peak > most {
		t.Errorf("the peak is %s, and the kernel's figure %s", size.Format(got.Report.Peak), size.Format(need))
	}
	if got.Job.ID != j.id+"_7" || got.Job.Name != `a "name"` || got.Job.User != guest.User || got.Node != "n1" ||
		got.Report.Requested != 400*size.MiB || got.Report.Suggested == "" {
		t.Errorf("got %+v", got)
	}
	j.wantRequests(1)
	if private, _ := filepath.Glob(recordedDir + "/*/*/*.private/" + got.Job.ID + ".*.json"); len(private) != 1 {
		t.Error("the record is not private, although the site hides its jobs")
	}
	harness.Check(t, errors.Join(os.Remove("/dev/shm/closed"), os.Remove(guest.DiskDir+"/cache")))
}

func (r *nodeRecorder) checkOutOfMemory(t *testing.T) {
	killed := submit(t, "sbatch -w n1 --mem=100M --wrap '"+taking(60, "grow")+"; exec dd if=/dev/zero of=/dev/null bs=300M count=1'")
	short := submit(t, "sbatch -w n2 --wrap 'fallocate -l 30M /dev/shm/short; sleep 2'")
	killed.awaitRecord(1, "has the first peak", holds(60))
	write(t, "grow", "")
	got := killed.awaitRecord(1, "has ended", hasEnded)
	if got.Report.OOM.Kills == 0 || got.Report.Peak > 104*size.MiB ||
		got.Report.Suggested != "" || len(got.Growth) == 0 || !strings.HasPrefix(got.Growth[0].What, "private memory") {
		t.Errorf("after an OOM kill, got %+v", got)
	}
	r.awaitMetrics(t, `slurm_oom_kills_total [1-9]`)
	got = short.awaitRecord(1, "has ended", hasEnded)
	if got.Report.Peak < 30*size.MiB || got.Report.OOM.Kills > 0 || len(got.Leftovers) != 1 || got.Leftovers[0].Path != "/dev/shm/short" {
		t.Errorf("of a short job, got %+v", got)
	}
}

// On the second node, the job has a cgroup only while a step runs there.
func (r *nodeRecorder) checkStepsAndRequeue(t *testing.T) {
	step := "srun -N1 -n1 -w n2 "
	write(t, "steps.sh", "#!/bin/sh\nif [ -n \"$SLURM_RESTART_COUNT\" ]; then exec "+step+taking(10, "third")+"; fi\n"+
		step+taking(60, "first")+"\n"+taking(1, "gap")+"\n"+step+taking(20, "never")+"\n")
	j := submit(t, "sbatch -N2 --mem=200M --open-mode=append steps.sh")
	onSecond := func(what string, wanted ...func(nodeRecord) bool) (records []nodeRecord) {
		t.Helper()
		defer func() { t.Logf("%s: %+v", what, records) }()
		harness.Eventually(t, what, func() bool {
			time.Sleep(100 * time.Millisecond)
			records = slices.DeleteFunc(j.records(), func(r nodeRecord) bool { return r.Node != "n2" || r.Job.Name == "" })
			return slices.EqualFunc(records, wanted, func(r nodeRecord, is func(nodeRecord) bool) bool { return is(r) })
		})
		return records
	}
	onSecond("the first step is recorded", holds(60))
	write(t, "first", "")
	onSecond("the first step has ended", hasEnded)
	write(t, "gap", "")
	onSecond("the second step continues the record", holds(60))
	j.wantRequests(2) // one for each node
	harness.Succeed(t, []string{"scontrol", "requeue", j.id})
	// Slurm holds a requeued job for two minutes. Its nodes refuse it only within the second in which the first run ended.
	harness.Eventually(t, "the job is pending", func() bool { return j.field("%T") == "PENDING" })
	harness.Succeed(t, []string{"scontrol", "update", "JobId=" + j.id, "StartTime=now+2"})
	runs := onSecond("the second run has its own record", hasEnded, holds(10))
	write(t, "third", "")
	if runs[0].Job.Restarts != 0 || runs[1].Job.Restarts != 1 || runs[1].Report.Peak >= 60*size.MiB {
		t.Errorf("got %+v", runs)
	}
}

func (r *nodeRecorder) checkBadDisk(t *testing.T) {
	j := submit(t, "sbatch --mem=300M --wrap '"+taking(20, "full")+";"+taking(50, "frozen")+";"+taking(80, "end")+"'")
	j.awaitRecord(1, "has the first peak", holds(20))

	filler := guest.DiskDir + "/filler"
	harness.Run(t, []string{"sh", "-c", `fallocate -l 1G "$0"; cat /dev/zero >>"$0"; sync; cat /dev/zero >>"$0"`, filler})
	write(t, "full", "")
	r.awaitMetrics(t, `record_save_failures_total [1-9]`, `records_unsaved 1`)
	j.awaitRecord(1, "is still there", holds(20))
	harness.WantText(t, r.Stderr(), "no space left on device")
	harness.Check(t, os.Remove(filler))
	j.awaitRecord(1, "has the second peak", holds(50))

	harness.Succeed(t, []string{"/sbin/fsfreeze", "--freeze", guest.DiskDir})
	thaw := []string{"/sbin/fsfreeze", "--unfreeze", guest.DiskDir}
	defer harness.Run(t, thaw)
	write(t, "frozen", "")
	j.awaitOutput("holding", 3)
	r.awaitMetrics(t, `record_save_delay_seconds [1-9]`)
	write(t, "end", "")
	j.wantEnd("COMPLETED")
	harness.Succeed(t, thaw)
	if got := j.awaitRecord(1, "has ended", hasEnded); got.Report.Peak < 80*size.MiB || !got.Report.Complete {
		t.Errorf("got %+v", got)
	}
	r.awaitMetrics(t, `records_unsaved 0`, `records_dropped_total 0`)
}
