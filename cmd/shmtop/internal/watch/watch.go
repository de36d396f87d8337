// Package watch measures a command, or this node's part of a Slurm job, until it ends.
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
	// Interval is the time between samples. At zero it starts short and grows with the run.
	Interval time.Duration
	// Limit, unless 0, is the memory on any one node over which the work is stopped, as Policy says.
	Limit  int64
	Policy guard.Policy
}

// Ending is how the command ended.
type Ending struct {
	Status unix.WaitStatus
	// Cancelled says that we were told to end while it ran, as at a job's time limit.
	Cancelled bool
	// MaxRSS is the highest among the processes that were reaped here, and those that they reaped.
	MaxRSS int64 `json:"-"`
	// AwaitStep, unless empty, is a Slurm step whose other tasks are measured to their end.
	AwaitStep string
}

// EveryStep as an AwaitStep has all of the job's work on this node measured to its end.
const EveryStep = "*"

// Watcher measures this process's descendants, or the Slurm job that it runs in.
type Watcher struct {
	sampler  sampler.Sampler
	poller   *sampler.Poller
	oom      oom.Watch
	enforcer *guard.Enforcer // nil without a limit
	host     string
	latest   accounting.Job
	// earlier is what the Slurm job may have needed before now.
	earlier int64
	// slurmJob, if set, is measured in place of the tree once srun is seen in that.
	slurmJob *accounting.Scope
	// ownSteps are the process groups of our own sruns, which start none of the command's work.
	ownSteps []int

	// mutex guards the rest, which SoFar reads from other goroutines.
	mutex   sync.Mutex
	began   time.Time
	tracker peak.Tracker
	gaps    gaps
	widened bool
}

// New returns a watcher. It must be called before the command starts, since the kernel's counters are measured from
// then. Say gets each step that is taken to hold the limit.
func New(options Options, say func(string)) (*Watcher, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	self, err := proc.Self()
	if err != nil {
		return nil, fmt.Errorf("finding this process in /proc: %w", err)
	}
	w := &Watcher{poller: sampler.NewPoller(self.PID), began: time.Now()}
	w.tracker.SamplesOnDemand = options.Interval == 0
	if w.host, err = os.Hostname(); err != nil {
		return nil, fmt.Errorf("reading the host name: %w", err)
	}
	if options.Limit > 0 {
		if err := guard.CheckPIDs(); err != nil {
			return nil, err
		}
		// The script that started us goes on, as it would after any failed command.
		w.enforcer = &guard.Enforcer{Policy: options.Policy, Limit: options.Limit, Say: say, Spare: func(pid int) bool {
			return descends(os.Getpid(), pid) || w.isOwnStep(pid)
		}}
	}
	w.sampler = sampler.Sampler{
		Collector: &accounting.Collector{}, Scope: accounting.Descendants(self.PID).WithGrowth(), Interval: options.Interval,
	}
	reading := w.sampler.Read()
	if reading.Err != nil {
		return nil, reading.Err
	}
	w.latest = reading.Report.Jobs[0]
	w.poller.Follow(w.latest)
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
		w.earlier = peak.Before(*poll.Usage)
	}
	return w, nil
}

// ErrNoJobCgroup says that a Slurm job cannot be measured whole.
var ErrNoJobCgroup = errors.New("the job is in no cgroup of Slurm's, so its processes cannot be found")

// Widen measures, and holds to the limit, all processes of the Slurm job on this node from now on.
func (w *Watcher) Widen() error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.widen()
}

func (w *Watcher) widen() error {
	if w.slurmJob == nil {
		return ErrNoJobCgroup
	}
	w.sampler.Scope, w.widened = w.slurmJob.Alone(), true
	return nil
}

// Coverage says whether all processes of the Slurm job are measured, and names any program, such as ssh,
// that was seen to start work that is not.
func (w *Watcher) Coverage() (widened bool, remote string) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.widened, w.gaps.remote
}

// Ignore names an srun of our own, before Watch is called.
func (w *Watcher) Ignore(srun int) { w.ownSteps = append(w.ownSteps, srun) }

// isOwnStep goes by process group, which a child of that srun keeps as an orphan. One that has gone may have been in it.
func (w *Watcher) isOwnStep(pid int) bool {
	group, err := unix.Getpgid(pid)
	return len(w.ownSteps) > 0 && (err != nil || slices.Contains(w.ownSteps, group))
}

// Stopped reports whether the work has been stopped at the limit. Only New's say may call it.
func (w *Watcher) Stopped() bool { return w.enforcer.Breach != nil && !w.enforcer.DryRun }

// noteClients looks for programs that start work outside the tree.
func (w *Watcher) noteClients() {
	for _, p := range w.latest.Processes {
		switch {
		case p.Name != "srun" && p.Name != "ssh", w.isOwnStep(p.PID):
		case p.Name == "srun" && w.widen() == nil:
		case w.gaps.remote != "ssh":
			w.gaps.remote = p.Name
		}
	}
}

// tasksRemain reports whether other tasks of a step still run on this node.
func (w *Watcher) tasksRemain(step string) bool {
	return step != "" && w.widened && slices.ContainsFunc(w.latest.Processes, func(p accounting.Process) bool {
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

func (w *Watcher) finish(end Ending) *report.Report {
	w.mutex.Lock()
	w.tracker.AddExit(end.MaxRSS)
	w.mutex.Unlock()
	r := w.report()
	// A kill in a shared cgroup, which the command did not notice, was probably a neighbour's.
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
