package watch

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
)

// schedule says when the next readings are taken. It belongs to the goroutine of Watch.
type schedule struct {
	polls, samples pacer
	burst          burstBudget
	nextSample     time.Time
	// fastPolls is how many more polls are taken at the fast rate, because the job has been growing.
	fastPolls int
	// sampling delivers the sample that is being taken, and is nil between samples. A sample can last longer than a
	// spike, so it runs in its own goroutine while the polls go on.
	sampling chan sampler.Reading
	// sampledAt is the job's age when that sample began. onDemand says that a poll asked for the sample before it was
	// due.
	sampledAt time.Duration
	onDemand  bool
}

// Watch measures until the command has ended, and returns the final report.
func (w *Watcher) Watch(ended <-chan Exit) *report.Report {
	runtime.LockOSThread() // the cost of a poll is measured as this thread's CPU time
	defer runtime.UnlockOSThread()
	w.mutex.Lock()
	w.began = time.Now()
	w.mutex.Unlock()
	s := &schedule{polls: pollPacer(), samples: samplePacer()}
	var end *Exit
	for end == nil || w.tasksRemain(end.AwaitStep) {
		pause := w.poll(s)
		if s.sampling == nil {
			w.sampleIfDue(s)
		}
		if s.sampling == nil {
			pause = min(pause, max(time.Until(s.nextSample), minPause))
		}
		select {
		case e := <-ended:
			end = &e
			if e.AwaitStep != "" { // only a new sample can tell which tasks remain
				w.sampleNow(s)
			}
		case reading := <-s.sampling:
			w.finishSample(s, reading)
		case <-time.After(pause):
		}
	}
	w.sampleNow(s) // memory that the command left behind is part of its need
	return w.finish(*end)
}

// poll gives one poll to the tracker, and returns the time until the next poll.
func (w *Watcher) poll(s *schedule) time.Duration {
	spent := sampler.CPUTime(unix.CLOCK_THREAD_CPUTIME_ID)
	poll := w.poller.Read()
	age := time.Since(w.began)
	w.mutex.Lock()
	w.tracker.AddPoll(age, poll)
	w.mutex.Unlock()
	cost := wakeFactor * (sampler.CPUTime(unix.CLOCK_THREAD_CPUTIME_ID) - spent)

	pause := s.polls.pause(age, cost)
	s.fastPolls = max(0, s.fastPolls-1)
	if w.tracker.IsGrowing() {
		s.fastPolls = fastPollCount
	}
	soon := max(fastPollInterval, 5*s.polls.cost)
	switch {
	case s.fastPolls == 0 || soon >= pause:
	case age < startupPhase:
		return soon
	case s.burst.allows(age, false):
		s.burst.spent += cost
		return soon
	}
	return pause
}

// sampleIfDue begins a sample if one is due, or if the tracker wants one and the burst budget allows it.
func (w *Watcher) sampleIfDue(s *schedule) {
	due := !time.Now().Before(s.nextSample) || w.hasCrossedLimit()
	wanted := w.tracker.SamplesOnDemand && w.tracker.WantsSample()
	if due || wanted && s.burst.allows(time.Since(w.began), w.tracker.IsGrowing()) {
		w.beginSample(s, !due)
	}
}

// hasCrossedLimit reports whether the latest poll was clearly over the limit and the latest sample was not.
func (w *Watcher) hasCrossedLimit() bool {
	return w.enforcer != nil && w.tracker.PolledNeed() > w.enforcer.Limit+accounting.Tolerance(w.enforcer.Limit)/4 &&
		w.latest.Need != nil && *w.latest.Need <= w.enforcer.Limit
}

// beginSample starts a sample in the background. Its result arrives on s.sampling.
func (w *Watcher) beginSample(s *schedule, onDemand bool) {
	w.mutex.Lock()
	w.tracker.BeginSample()
	w.mutex.Unlock()
	sampling := make(chan sampler.Reading, 1)
	s.sampling = sampling
	s.sampledAt = time.Since(w.began)
	s.onDemand = onDemand
	go func() { sampling <- w.sampler.Read() }()
}

// sampleNow waits for any sample that is under way, and then takes a poll and a new sample.
func (w *Watcher) sampleNow(s *schedule) {
	if s.sampling != nil {
		w.finishSample(s, <-s.sampling)
	}
	w.poll(s)
	w.beginSample(s, false)
	w.finishSample(s, <-s.sampling)
}

// finishSample gives a completed sample to the tracker, the poller and the enforcer, and schedules the next sample.
func (w *Watcher) finishSample(s *schedule, reading sampler.Reading) {
	s.sampling = nil
	if s.onDemand {
		s.burst.spent += reading.Cost
	}
	w.record(s.sampledAt, reading)
	if reading.Err == nil {
		w.poller.AddSample(w.latest)
		if w.enforcer != nil {
			w.enforcer.Observe(w.latest)
		}
	}

	pause := reading.Interval
	if w.sampler.Interval == 0 {
		// A sample that is slow without using CPU time contends with the job for locks. reading.Interval allows for
		// that.
		pause = s.samples.pause(s.sampledAt, max(reading.Cost, time.Duration(float64(reading.Interval)*sampleShare)))
	}
	if w.enforcer != nil {
		pause = w.enforcer.Pause(pause, reading.Cost)
	}
	s.nextSample = time.Now().Add(pause)
}

func (w *Watcher) record(age time.Duration, reading sampler.Reading) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if reading.Err != nil {
		w.gaps.failure = reading.Err
		return
	}
	w.latest = reading.Report.Jobs[0]
	w.tracker.AddSample(age, w.latest)
	w.gaps.add(w.latest)
	w.noteRemoteLaunchers()
}
