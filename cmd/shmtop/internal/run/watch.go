package run

import (
	"context"
	"os"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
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
}

func newWatcher(scope accounting.Scope, interval time.Duration) *watcher {
	return &watcher{
		sampler:   sampler.Sampler{Collector: &accounting.Collector{}, Scope: scope, Interval: interval},
		processes: processMarks{hugeBefore: hugeBytesFaulted()},
		cgroup:    watchCgroup(),
		oom:       oom.Begin(),
	}
}

// ownTree is the command and its descendants.
func ownTree() accounting.Scope { return accounting.Descendants(os.Getpid()).Alone() }

// watch takes samples until the command ends.
func (w *watcher) watch(ended <-chan ending) *Result {
	adaptive := w.sampler.Interval == 0
	if adaptive {
		young, stop := context.WithTimeout(context.Background(), rssPollLife)
		defer stop()
		go w.rss.poll(young)
	}
	began := time.Now()
	for {
		age := time.Since(began)
		reading := w.sampler.Read()
		w.observe(reading, age)
		wait := reading.Interval
		if adaptive {
			wait = pause(age, wait)
		}
		select {
		case end := <-ended:
			return w.finish(end, time.Since(began))
		case <-time.After(wait):
		}
	}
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
		w.rss.processes.Store(&job.Processes)
	}
}

func (w *watcher) finish(end ending, elapsed time.Duration) *Result {
	w.seen.rssSum = max(w.seen.rssSum, w.rss.peak.Load())
	w.processes.add(end.largest, sourceRusage)
	spike := w.processes.highest
	spike.raise(w.cgroup.mark())
	result := w.seen.result(end, spike, elapsed)
	// A kill in a shared cgroup, which the command did not notice, was probably a neighbour's.
	if result.ExitCode != 0 || w.cgroup.dir != "" {
		result.OOM = w.oom.Kills()
	}
	return result
}
