// Package watch measures a command, or this node's part of a Slurm job, until it ends.
//
// [New] takes a baseline before the command starts. [Watcher.Watch] (loop.go) then takes polls and samples from package
// sampler, as often as its CPU budget allows (pace.go), and gives them to a [peak.Tracker]. If there is a limit, each
// sample also goes to a [guard.Enforcer]. When the command has ended, Watch takes a last sample and returns a
// [report.Report] with the peak and with whatever could not be measured (gaps.go).
package watch

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/guard"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/oom"
)

// Options says how to measure.
type Options struct {
	// Interval is the time between samples. If it is 0, the time starts short and grows with the age of the run.
	Interval time.Duration
	// Limit is the memory on any one node above which the work is stopped, in the way that Policy says. 0 means no
	// limit.
	Limit  int64
	Policy guard.Policy
}

// Exit describes how the command ended. It is also sent to the probes on other nodes, as JSON.
type Exit struct {
	Status unix.WaitStatus
	// Cancelled says that this process got SIGTERM while the command ran, as it does at a job's time limit.
	Cancelled bool
	// MaxRSS is the highest maximum RSS among the processes that this process reaped, and those that they reaped.
	MaxRSS int64 `json:"-"`
	// AwaitStep, unless it is empty, names a Slurm step. Measuring goes on until that step's other tasks have ended.
	AwaitStep string
}

// EveryStep is the value of AwaitStep that keeps measuring until all of the job's work on this node has ended.
const EveryStep = "*"

// Watcher measures this process's descendants, or the Slurm job that it runs in.
type Watcher struct {
	sampler  sampler.Sampler
	poller   *sampler.Poller
	oom      oom.Watch
	enforcer *guard.Enforcer // nil without a limit
	host     string
	latest   accounting.Job // only the goroutine of Watch uses it
	// earlier is what the Slurm job may have needed before the watcher was created.
	earlier int64
	// slurmJob is nil outside a Slurm job. It replaces the process tree as the scope once an srun appears in the tree.
	slurmJob *accounting.Scope
	// probeGroups are the process groups of the srun commands that run shmtop's probes, and none of the command's work.
	probeGroups []int

	// mutex guards the fields below, which other goroutines read. Only the goroutine of Watch writes them, so
	// that goroutine may read them without the mutex.
	mutex    sync.Mutex
	began    time.Time
	tracker  peak.Tracker
	gaps     gaps
	wholeJob bool
}

// New returns a watcher. The caller must call it before the command starts, because the growth of the kernel's counters
// is measured from that moment. say receives a message for each step that is taken to enforce the limit.
func New(options Options, say func(string)) (*Watcher, error) {
	self, err := procfs.Self()
	if err != nil {
		return nil, fmt.Errorf("finding this process in /proc: %w", err)
	}
	w := &Watcher{poller: sampler.NewPoller(self.PID), began: time.Now()}
	w.tracker.SamplesOnDemand = options.Interval == 0
	if options.Limit > 0 {
		if err := guard.CheckPIDs(); err != nil {
			return nil, err
		}
		// Our ancestors are not signalled, so the script that started us goes on as it would after any failed command.
		w.enforcer = &guard.Enforcer{Policy: options.Policy, Limit: options.Limit, Say: say, Exempt: func(pid int) bool {
			return descends(os.Getpid(), pid) || w.isProbe(pid)
		}}
	}
	w.sampler = sampler.Sampler{
		Collector: &accounting.Collector{}, Scope: accounting.Descendants(self.PID).WithGrowth(), Interval: options.Interval,
	}
	reading := w.sampler.Read()
	if reading.Err != nil {
		return nil, reading.Err
	}
	w.host = reading.Report.Host
	w.latest = reading.Report.Jobs[0]
	w.poller.AddSample(w.latest)
	w.tracker.AddSample(0, w.latest)
	poll := w.poller.Read()
	w.tracker.AddPoll(0, poll)
	if scope, found := accounting.OwnSlurmJob(); found {
		w.slurmJob = &scope
	}
	if w.latest.Cgroup == nil {
		w.oom = oom.Begin()
		return w, nil
	}
	w.oom = oom.BeginIn(w.latest.Cgroup.Path)
	if w.slurmJob != nil && poll.Usage != nil {
		w.earlier = peak.Earlier(*poll.Usage)
	}
	return w, nil
}

// ErrNoJobCgroup says that a Slurm job cannot be measured whole.
var ErrNoJobCgroup = errors.New("the job is in no cgroup of Slurm's, so its processes cannot be found")

// MeasureWholeJob extends measuring, and the limit, to all processes of the Slurm job on this node.
// The caller holds w.mutex, or has not yet shared the watcher with another goroutine. No sample may be under way.
func (w *Watcher) MeasureWholeJob() error {
	if w.slurmJob == nil {
		return ErrNoJobCgroup
	}
	w.sampler.Scope, w.wholeJob = w.slurmJob.Alone(), true
	return nil
}

// Coverage reports whether all processes of the Slurm job are measured. It also names any program, such as ssh, that
// was seen to start work which is not measured.
func (w *Watcher) Coverage() (wholeJob bool, remote string) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.wholeJob, w.gaps.remote
}

// IgnoreProbe tells the watcher that a process is the srun of shmtop's own probes. The caller must call it before
// Watch.
func (w *Watcher) IgnoreProbe(srun int) { w.probeGroups = append(w.probeGroups, srun) }

// isProbe reports whether a process belongs to the srun of the probes. It compares process groups, because a child of
// that srun keeps its group when it is orphaned. A process that has ended may have been in such a group, so it counts
// too.
func (w *Watcher) isProbe(pid int) bool {
	group, err := unix.Getpgid(pid)
	return len(w.probeGroups) > 0 && (err != nil || slices.Contains(w.probeGroups, group))
}

// Stopped reports whether the work has been stopped at the limit. Only the say function that was given to New may call
// it.
func (w *Watcher) Stopped() bool { return w.enforcer.Breach != nil && !w.enforcer.DryRun }

// noteRemoteLaunchers looks for srun and ssh, which start work outside the process tree. An srun in a Slurm job extends
// measuring to the whole job. Anything else leaves a gap in the report. The caller holds w.mutex.
func (w *Watcher) noteRemoteLaunchers() {
	for _, p := range w.latest.Processes {
		if p.Name != "srun" && p.Name != "ssh" || w.isProbe(p.PID) {
			continue
		}
		if p.Name == "srun" && w.slurmJob != nil {
			_ = w.MeasureWholeJob() // fails only outside a Slurm job
		} else if w.gaps.remote != "ssh" {
			w.gaps.remote = p.Name
		}
	}
}

// tasksRemain reports whether other tasks of a step still run on this node.
func (w *Watcher) tasksRemain(step string) bool {
	return step != "" && w.wholeJob && slices.ContainsFunc(w.latest.Processes, func(p accounting.Process) bool {
		return p.PID != os.Getpid() && (step == EveryStep && !p.SlurmDaemon || slurm.IsTaskOf(p.PID, step))
	})
}

// SoFar returns the report on a run that has yet to end. Any goroutine may call it.
func (w *Watcher) SoFar() *report.Report {
	r := w.report()
	r.MarkRunning()
	return r
}

func (w *Watcher) report() *report.Report {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	r := report.New(w.host, w.tracker.Peak(), w.earlier, time.Since(w.began))
	w.gaps.addTo(r)
	return r
}

// finish returns the final report. It waits for any processes that were sent SIGTERM at the limit.
func (w *Watcher) finish(end Exit) *report.Report {
	w.mutex.Lock()
	w.tracker.AddExit(end.MaxRSS)
	w.mutex.Unlock()
	r := w.report()
	// If the command succeeded in a cgroup that it shares, an OOM kill there probably hit an unrelated process.
	if end.Status != 0 || w.latest.Cgroup != nil {
		r.OOM = w.oom.Kills()
	}
	if w.enforcer != nil {
		w.enforcer.Settle()
		r.Limit = w.enforcer.Breach
	}
	r.MarkEnded(end.Status, end.Cancelled)
	return r
}
