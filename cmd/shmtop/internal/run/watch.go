package run

import (
	"context"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/guard"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/oom"
)

const (
	// The pause between samples that cost little.
	shortestPause = 2 * time.Millisecond
	longestPause  = 250 * time.Millisecond
	// youth is the age up to which sampling may cost more than the sampler would allow.
	youth = 25 * time.Second
)

// watcher measures a command. It is made before the command starts, since the kernel's counters only rise.
type watcher struct {
	sampler   sampler.Sampler
	seen      history
	rss       rssPoller
	processes processMarks
	cgroup    *cgroupPeak
	oom       oom.Watch
	enforcer  *guard.Enforcer // nil without a limit
	latest    []accounting.Process

	// slurmJob, if set, is measured in place of the tree once srun is seen in that, and widened then says so.
	slurmJob  *accounting.Scope
	widened   bool
	jobCgroup *jobCgroup
	// probesPID is an srun of our own, which starts none of the command's work.
	probesPID int
}

// newWatcher measures the command and its descendants.
func newWatcher(interval time.Duration) *watcher {
	tree := accounting.Descendants(os.Getpid()).Alone()
	return &watcher{
		sampler:   sampler.Sampler{Collector: &accounting.Collector{}, Scope: tree, Interval: interval},
		processes: processMarks{hugeBefore: hugeBytesFaulted()},
		cgroup:    watchCgroup(),
		oom:       oom.Begin(),
	}
}

// widen measures this node's whole part of a Slurm job from now on.
func (w *watcher) widen(job accounting.Scope) {
	w.sampler.Scope, w.widened = job.Alone(), true
	if w.jobCgroup = watchJobCgroup(); w.jobCgroup != nil {
		w.oom = oom.BeginIn(w.jobCgroup.group.Path)
	}
}

// limit enforces a limit, unless it is 0. The script that started us goes on, as it would after any failed command.
func (w *watcher) limit(bytes int64, policy guard.Policy, say func(string)) {
	if bytes > 0 {
		w.enforcer = &guard.Enforcer{Policy: policy, Limit: bytes, Say: say, Spare: func(pid int) bool {
			return descends(os.Getpid(), pid) || w.isProbes(pid)
		}}
	}
}

// isProbes goes by process group, which a child of that srun keeps as an orphan. One that has gone may have been in it.
func (w *watcher) isProbes(pid int) bool {
	group, err := unix.Getpgid(pid)
	return w.probesPID != 0 && (err != nil || group == w.probesPID)
}

func (w *watcher) stopped() bool {
	return w.enforcer != nil && w.enforcer.Breach != nil && !w.enforcer.DryRun
}

// grace is how long stopping the work may take.
func (w *watcher) grace() time.Duration {
	if w.enforcer == nil {
		return 0
	}
	return w.enforcer.Grace
}

// watch takes samples until the command ends.
func (w *watcher) watch(ended <-chan ending) *Result {
	adaptive := w.sampler.Interval == 0
	if adaptive {
		young, stop := context.WithTimeout(context.Background(), rssPollLife)
		defer stop()
		go w.rss.poll(young)
	}
	began := time.Now()
	var end *ending
	for {
		age := time.Since(began)
		reading := w.sampler.Read()
		w.observe(reading, age)
		wait := reading.Interval
		if adaptive {
			wait = pause(age, wait)
		}
		if w.enforcer != nil {
			wait = w.enforcer.Pause(wait, reading.Cost)
		}
		for next := time.Now().Add(wait); ; {
			if end != nil && !w.tasksRemain(end.awaitStep) {
				return w.finish(*end, time.Since(began))
			}
			left := time.Until(next)
			followsCharge := adaptive && w.jobCgroup != nil
			if left <= 0 || followsCharge && w.jobCgroup.grown() {
				break
			}
			if end != nil || followsCharge {
				left = min(left, longestPause)
			}
			select {
			case e := <-ended:
				end = &e
			case <-time.After(left):
			}
		}
	}
}

// tasksRemain reports whether other tasks of a step still run on this node.
func (w *watcher) tasksRemain(step string) bool {
	return step != "" && w.widened && slices.ContainsFunc(w.latest, func(p accounting.Process) bool {
		return p.PID != os.Getpid() && slurm.IsTaskOf(p.PID, step)
	})
}

// pause shortens the sampler's interval for a young job, which may be over in a moment.
func pause(age, interval time.Duration) time.Duration {
	byAge := min(max(age/200, shortestPause), longestPause)
	part := min(max(age, time.Second), youth).Seconds() / youth.Seconds()
	return max(byAge, time.Duration(part*float64(interval)))
}

func (w *watcher) observe(reading sampler.Reading, age time.Duration) {
	if reading.Err != nil {
		w.seen.failure = reading.Err
		return
	}
	for _, job := range reading.Report.Jobs {
		w.seen.add(job, age)
		w.processes.observe(job)
		w.cgroup.follow(job)
		if w.jobCgroup != nil {
			w.jobCgroup.follow(job.Cgroup)
		}
		w.rss.processes.Store(&job.Processes)
		w.latest = job.Processes
		if w.enforcer != nil {
			w.enforcer.Observe(job)
		}
		w.noteClients(job)
	}
}

// noteClients looks for programs that start work outside the tree.
func (w *watcher) noteClients(job accounting.Job) {
	for _, p := range job.Processes {
		switch {
		case p.Name != "srun" && p.Name != "ssh", p.Name == "srun" && w.widened, w.isProbes(p.PID):
		case p.Name == "srun" && w.slurmJob != nil:
			w.widen(*w.slurmJob)
		case w.seen.remote != "ssh":
			w.seen.remote = p.Name
		}
	}
}

func (w *watcher) finish(end ending, elapsed time.Duration) *Result {
	w.seen.rssSum = max(w.seen.rssSum, w.rss.peak.Load())
	w.processes.add(end.largest, sourceRusage)
	spike := w.processes.highest
	spike.raise(w.cgroup.mark())
	if w.jobCgroup != nil {
		last := ownCgroup()
		w.jobCgroup.follow(last)
		spike.raise(w.jobCgroup.mark(last))
	}
	result := w.seen.result(end, spike, elapsed)
	// A kill in a shared cgroup, which the command did not notice, was probably a neighbour's.
	if result.ExitCode != 0 || w.cgroup.dir != "" || w.widened {
		result.OOM = w.oom.Kills()
	}
	if w.enforcer != nil {
		w.enforcer.Settle()
		result.Limit = w.enforcer.Breach
	}
	return result
}
