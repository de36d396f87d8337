package recorder

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const scope = "system.slice/slurmstepd.scope"

// node is a recorder on a directory that stands for cgroup v2. The test plays the clock, the samples and the controller.
type node struct {
	*Recorder
	t    *testing.T
	root string
	now  time.Time
	// asked has the job number of each request to the controller.
	asked []string
	peaks map[string]int64
}

func newNode(t *testing.T) *node {
	n := &node{t: t, root: t.TempDir(), now: time.Now(), peaks: map[string]int64{}}
	n.write("memory.events", "oom_kill 0\n")
	n.restart()
	n.pass(time.Second)
	return n
}

// restart replaces the recorder with one that finds the given records unfinished.
func (n *node) restart(unfinished ...*record.Record) {
	r, err := New(Options{CgroupRoot: n.root, Log: io.Discard})
	if err != nil {
		n.t.Fatal(err)
	}
	r.saver, r.node = newSaver(nil, r.log), "n1"
	for _, saved := range unfinished {
		r.runs.activate(resume(saved))
	}
	n.Recorder = r
}

func (n *node) write(name, text string) {
	path := filepath.Join(n.root, scope, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		n.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		n.t.Fatal(err)
	}
}

// use sets a job's private memory and cache, in MiB.
func (n *node) use(job string, private, cache int64) {
	charged := (private + cache) * size.MiB
	n.peaks[job] = max(n.peaks[job], charged)
	n.write("job_"+job+"/memory.current", fmt.Sprint(charged))
	n.write("job_"+job+"/memory.peak", fmt.Sprint(n.peaks[job]))
	n.write("job_"+job+"/memory.stat", fmt.Sprintf("anon %d\nfile %d\n", private*size.MiB, cache*size.MiB))
}

// start makes a job's cgroup with one step, and shows the recorder its task.
func (n *node) start(job, step string, task identity) {
	n.write("job_"+job+"/step_"+step+"/cgroup.procs", "")
	n.write("job_"+job+"/memory.events", "oom_kill 0\n")
	n.write("job_"+job+"/memory.max", fmt.Sprint(500*size.MiB))
	n.use(job, 1, 0)
	task.began = n.now
	n.find(job, task)
}

func (n *node) find(job string, task identity) {
	n.now = n.now.Add(time.Second)
	n.discover(n.now)
	c := n.cgroups[filepath.Join(n.root, scope, "job_"+job)]
	c.sawTask, c.uid, c.restarts, c.began = true, task.uid, task.restarts, task.began
}

func (n *node) remove(job string) {
	delete(n.peaks, job)
	if err := os.RemoveAll(filepath.Join(n.root, scope, "job_"+job)); err != nil {
		n.t.Fatal(err)
	}
}

// pass runs the recorder for a time.
func (n *node) pass(duration time.Duration) {
	for end := n.now.Add(duration); n.now.Before(end); {
		n.now = n.now.Add(500 * time.Millisecond)
		n.polls.left = time.Second
		n.discover(n.now)
		n.readCharges(n.now)
		n.pollDue(n.now)
		n.joinReady(n.now, false)
		for len(n.controller.questions) > 0 {
			q := <-n.controller.questions
			n.asked = append(n.asked, q.number)
			n.runs.describe(answer{q.run, slurm.Site{Cluster: "test"}, &slurm.Details{
				ID: q.number, UID: 1000, Nodes: "n1", Submitted: time.Unix(1, 0),
				Allocations: map[string]slurm.Allocation{"n1": {Bytes: 500 * size.MiB, CPUs: 2}},
			}})
		}
		n.saveDue(n.now, false)
	}
}

// hold lets a job use memory for two seconds.
func (n *node) hold(job string, private, cache int64) {
	n.use(job, private, cache)
	n.pass(2 * time.Second)
}

// finish lets a job use memory, and then end.
func (n *node) finish(job string, private int64) {
	n.hold(job, private, 0)
	n.remove(job)
	n.pass(2 * time.Second)
}

// saved returns the latest record of each run, oldest first, after checking their peaks in MiB.
func (n *node) saved(wantPeaks ...int64) (records []*record.Record) {
	n.t.Helper()
	for _, waiting := range n.saver.unsaved {
		records = append(records, waiting.record)
	}
	slices.SortFunc(records, func(a, b *record.Record) int { return a.Start.Compare(b.Start) })
	var peaks []int64
	for _, r := range records {
		peaks = append(peaks, orZero(r.Report.Bytes)/size.MiB)
	}
	if !slices.Equal(peaks, wantPeaks) {
		n.t.Fatalf("the records have peaks of %d MiB, want %d", peaks, wantPeaks)
	}
	return records
}

var owner = identity{uid: 1000}

func TestPeakLeavesOutCacheAndIncludesASpikeBetweenReadings(t *testing.T) {
	n := newNode(t)
	n.start("7", "batch", owner)
	n.hold("7", 50, 200)
	n.hold("7", 51, 200)
	if r := n.saved(50)[0]; !r.Running || r.Report.SuggestedMem != nil || *r.Report.Requested != 500*size.MiB {
		t.Errorf("of a running job, got %+v", r.Report)
	}
	n.hold("7", 53, 200)
	n.use("7", 120, 200)
	n.hold("7", 53, 200)
	n.remove("7")
	n.pass(time.Second)
	if r := n.saved(120)[0]; r.Running || r.State != nil || !r.Report.Complete || *r.Report.SuggestedMemPerCPU != 72 {
		t.Errorf("of an ended job, got %+v", r.Report)
	}
}

func TestLaterCgroupWithTheSameNumber(t *testing.T) {
	for name, test := range map[string]struct {
		firstStep, secondStep string
		second                identity
		wantPeaks             []int64
	}{
		"the next step":                {"0", "1", owner, []int64{80}},
		"a requeued batch script":      {"batch", "batch", identity{uid: 1000, restarts: unknown}, []int64{80, 30}},
		"a step of a requeued job":     {"0", "1", identity{uid: 1000, restarts: 1}, []int64{80, 30}},
		"another user's job":           {"0", "1", identity{uid: 1001}, []int64{80, 30}},
		"a job whose steps start anew": {"0", "0", owner, []int64{80, 30}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.start("7", test.firstStep, owner)
			n.finish("7", 80)
			n.start("7", test.secondStep, test.second)
			n.finish("7", 30)
			n.saved(test.wantPeaks...)
			if len(n.asked) != len(test.wantPeaks) {
				t.Errorf("the controller was asked %d times", len(n.asked))
			}
		})
	}
}

func TestRestart(t *testing.T) {
	interrupted := func(t *testing.T) (*node, identity) {
		n := newNode(t)
		task := identity{uid: 1000, began: n.now}
		n.start("7", "batch", owner)
		n.hold("7", 80, 0)
		n.hold("7", 10, 0)
		n.restart(n.saved(80)...)
		return n, task
	}
	t.Run("keeps the peak", func(t *testing.T) {
		n, task := interrupted(t)
		n.find("7", task)
		n.finish("7", 20)
		if r := n.saved(80)[0].Report; !r.Complete || r.Earlier != nil || *r.SuggestedMemPerCPU != 48 || len(n.asked) != 1 {
			t.Errorf("after %d requests, got %+v", len(n.asked), r)
		}
	})
	t.Run("allows for a spike that it missed", func(t *testing.T) {
		n, task := interrupted(t)
		n.use("7", 300, 0)
		n.use("7", 10, 0)
		n.now = n.now.Add(time.Minute)
		n.find("7", task)
		n.finish("7", 20)
		if r := n.saved(300)[0].Report; r.Complete || r.Exact || *r.SuggestedMem < 300 {
			t.Errorf("got %+v", r)
		}
	})
	t.Run("allows for a missed spike that later cache hides", func(t *testing.T) {
		n, task := interrupted(t)
		n.use("7", 300, 0)
		n.use("7", 10, 280)
		n.write("job_7/memory.stat", fmt.Sprintf("file %d\npgfault %d\n", 280*size.MiB, 300*size.MiB/os.Getpagesize()))
		n.find("7", task)
		n.pass(2 * time.Second)
		n.remove("7")
		n.pass(2 * time.Second)
		if r := n.saved(80)[0].Report; r.Complete || *r.SuggestedMem < 300 {
			t.Errorf("got %+v", r)
		}
	})
	t.Run("suggests nothing for a job that ended meanwhile", func(t *testing.T) {
		n, _ := interrupted(t)
		n.remove("7")
		n.start("7", "batch", owner)
		n.finish("7", 20)
		if r := n.saved(80, 20)[0]; r.Running || r.Report.Complete || r.Report.SuggestedMem != nil {
			t.Errorf("got %+v", r.Report)
		}
	})
}

func TestJobThatIsGoneAtTheSecondReading(t *testing.T) {
	n := newNode(t)
	n.use("7", 1, 0)
	n.discover(n.now)
	n.remove("7")
	n.pass(time.Second)
	if r := n.saved(1)[0].Report; r.SuggestedMem != nil || !strings.Contains(strings.Join(r.Gaps, ""), "too little") {
		t.Errorf("got %+v", r)
	}
}

func TestJobThatEndsWhileItGrows(t *testing.T) {
	for earlierPeak, wantSuggestion := range map[int64]bool{10: false, 400: true} {
		n := newNode(t)
		n.start("7", "batch", owner)
		n.hold("7", earlierPeak, 0)
		n.hold("7", 10, 0)
		n.use("7", 100, 0)
		n.pass(time.Millisecond)
		n.remove("7")
		n.pass(2 * time.Second)
		if r := n.saved(max(earlierPeak, 100))[0].Report; (r.SuggestedMem != nil) != wantSuggestion {
			t.Errorf("after a peak of %d MiB, got %+v", earlierPeak, r)
		}
	}
}

// The kill shows only in the parent's counter, because the job's cgroup is removed before the next reading.
func TestOOMKillAtTheLastMoment(t *testing.T) {
	n := newNode(t)
	for _, job := range []string{"6", "7", "8"} {
		n.start(job, "batch", owner)
	}
	n.hold("7", 100, 0)
	n.hold("7", 200, 0)
	n.hold("7", 490, 0)
	n.write("memory.events", "oom_kill 1\n")
	n.remove("6")
	n.remove("7")
	n.pass(2 * time.Second)
	records := n.saved(1, 490, 1)
	killed := records[1]
	if killed.Report.OOM == nil || killed.Report.SuggestedMem != nil || records[0].Report.OOM != nil || records[2].Report.OOM != nil {
		t.Fatalf("got %+v, %+v and %+v", records[0].Report.OOM, killed.Report.OOM, records[2].Report.OOM)
	}
	if grown := killed.Growth; len(grown) != 1 || grown[0].From != 200*size.MiB || grown[0].To != 490*size.MiB {
		t.Errorf("the growth is %+v", grown)
	}
	if status := n.Status(); status.OOMKills != 1 || len(status.Jobs) != 1 || status.Jobs["8"].Requested != 500*size.MiB {
		t.Errorf("the status is %+v", status)
	}
}

func TestOOMKillOfAJobThatGrewUnseen(t *testing.T) {
	n := newNode(t)
	n.use("7", 60, 0)
	n.pass(2 * time.Second)
	n.write("memory.events", "oom_kill 1\n")
	n.remove("7")
	n.pass(time.Second)
	if r := n.saved(60)[0]; r.Report.Complete || len(r.Growth) != 1 || r.Growth[0].From != 0 || r.Growth[0].Seconds != 0.5 {
		t.Errorf("got %+v and %+v", r.Growth, r.Report)
	}
}

// A report takes a peak below the limit to mean that something other than the limit caused the kill.
func TestOOMKillHasOnlyAPeakFromAfterIt(t *testing.T) {
	n := newNode(t)
	n.start("7", "batch", owner)
	n.start("8", "batch", owner)
	n.hold("7", 100, 0)
	n.hold("8", 200, 0)
	n.write("memory.events", "oom_kill 2\n")
	n.write("job_7/memory.events", "oom_kill 1\n")
	n.remove("8")
	n.pass(2 * time.Second)
	records := n.saved(100, 200)
	if running, removed := records[0].Report.OOM, records[1].Report.OOM; orZero(running.Peak) != 100*size.MiB || removed.Peak != nil {
		t.Errorf("got %s, and %s", running.Figures(), removed.Figures())
	}
}

// The job had 150 MiB in huge pages, and wrote a file after it had freed them.
func TestMissedSpikeOnCgroupV1(t *testing.T) {
	first := cgroup.Usage{Version: cgroup.V1, Peak: new(int64(150 * size.MiB)), Reclaimable: 100 * size.MiB, Faulted: 2 * size.MiB}
	var r run
	r.attach(&jobCgroup{first: first, late: true})
	if r.earlier != 150*size.MiB {
		t.Errorf("the job is thought to have needed up to %s", size.Format(r.earlier))
	}
}

func TestAnswerAboutTheNextRun(t *testing.T) {
	r := &run{job: record.Job{Number: "7"}, start: time.Now()}
	r.describe(slurm.Site{}, &slurm.Details{ID: "7", Name: "again", UID: 1000, Restarts: 1, Submitted: r.start.Add(time.Second)})
	if r.job.Restarts != 0 || !r.job.Submitted.IsZero() || r.job.Name != "again" {
		t.Errorf("got %+v", r.job)
	}
}

func TestStopSavesTheRunningJobs(t *testing.T) {
	t.Setenv("PATH", "") // there is no controller
	n := newNode(t)
	n.use("7", 80, 0)
	store := &record.Store{Dir: filepath.Join(t.TempDir(), "records")}
	r, err := New(Options{Store: store, CgroupRoot: n.root, Log: io.Discard})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		for ready := false; !ready; time.Sleep(time.Millisecond) {
			r.mutex.Lock()
			ready = r.loaded && len(r.cgroups) > 0
			r.mutex.Unlock()
		}
		cancel()
	}()
	r.Run(ctx)
	r.saver.flush(time.Minute) // Run gives up on a slow disk
	saved, err := store.Unfinished(r.host)
	if err != nil || len(saved) != 1 || *saved[0].Report.Bytes != 80*size.MiB || !saved[0].Job.Private {
		t.Errorf("got %+v (%v)", saved, err)
	}
}
