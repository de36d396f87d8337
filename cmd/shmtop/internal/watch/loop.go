package watch

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
)

// schedule says when the next readings are taken.
type schedule struct {
	polls, samples pacer
	spare          spareTime
	nextSample     time.Time
	// hurry is how many more polls come soon, because the job has been growing.
	hurry int
	// sampling delivers the sample that is being taken, and is nil while none is.
	// A sample can last longer than a spike, so polls go on beside it.
	sampling chan sampler.Reading
	// sampledAt is the job's age when that sample began, and outOfTurn says that a poll asked for it.
	sampledAt time.Duration
	outOfTurn bool
}

// Watch measures until the command has ended, and returns the report on it.
func (w *Watcher) Watch(ended <-chan Ending) *report.Report {
	runtime.LockOSThread() // the cost of a poll is this thread's time
	defer runtime.UnlockOSThread()
	w.mutex.Lock()
	w.began = time.Now()
	w.mutex.Unlock()
	s := &schedule{polls: pollPacer(), samples: samplePacer()}
	var end *Ending
	for end == nil || w.tasksRemain(end.AwaitStep) {
		pause := w.poll(s)
		if s.sampling == nil {
			w.sampleIfDue(s)
		}
		if s.sampling == nil {
			pause = min(pause, max(time.Until(s.nextSample), shortestPause))
		}
		select {
		case e := <-ended:
			end = &e
			if e.AwaitStep != "" { // only a sample from now on tells which tasks remain
				w.sampleNow(s)
			}
		case reading := <-s.sampling:
			w.takeSample(s, reading)
		case <-time.After(pause):
		}
	}
	w.sampleNow(s) // what the command has left behind is part of its need
	return w.finish(*end)
}

// poll takes a poll, and returns the time until the next.
func (w *Watcher) poll(s *schedule) time.Duration {
	spent := sampler.CPUTime(unix.CLOCK_THREAD_CPUTIME_ID)
	poll := w.poller.Read()
	age := time.Since(w.began)
	w.mutex.Lock()
	w.tracker.AddPoll(age, poll)
	w.mutex.Unlock()
	cost := wakeFactor * (sampler.CPUTime(unix.CLOCK_THREAD_CPUTIME_ID) - spent)

	pause := s.polls.pause(age, cost)
	s.hurry = max(0, s.hurry-1)
	if w.tracker.IsClimbing() {
		s.hurry = hurriedPolls
	}
	soon := max(climbPause, 5*s.polls.cost)
	switch {
	case s.hurry == 0 || soon >= pause:
	case age < youth:
		return soon
	case s.spare.allows(age, false):
		s.spare.spent += cost
		return soon
	}
	return pause
}

func (w *Watcher) sampleIfDue(s *schedule) {
	due := !time.Now().Before(s.nextSample) || w.hasCrossedLimit()
	wanted := w.tracker.SamplesOnDemand && w.tracker.WantsSample()
	if due || wanted && s.spare.allows(time.Since(w.began), w.tracker.IsClimbing()) {
		w.beginSample(s, !due)
	}
}

// hasCrossedLimit reports whether the latest poll was clearly over the limit and the latest sample was not.
func (w *Watcher) hasCrossedLimit() bool {
	return w.enforcer != nil && w.tracker.Level() > w.enforcer.Limit+accounting.Tolerance(w.enforcer.Limit)/4 &&
		w.latest.Need != nil && *w.latest.Need <= w.enforcer.Limit
}

func (w *Watcher) beginSample(s *schedule, outOfTurn bool) {
	w.mutex.Lock()
	w.tracker.BeginSample()
	w.mutex.Unlock()
	sampling := make(chan sampler.Reading, 1)
	s.sampling, s.sampledAt, s.outOfTurn = sampling, time.Since(w.began), outOfTurn
	go func() { sampling <- w.sampler.Read() }()
}

// sampleNow takes a poll and a sample, after any sample that is under way.
func (w *Watcher) sampleNow(s *schedule) {
	if s.sampling != nil {
		w.takeSample(s, <-s.sampling)
	}
	w.poll(s)
	w.beginSample(s, false)
	w.takeSample(s, <-s.sampling)
}

func (w *Watcher) takeSample(s *schedule, reading sampler.Reading) {
	s.sampling = nil
	if s.outOfTurn {
		s.spare.spent += reading.Cost
	}
	w.record(s.sampledAt, reading)
	if reading.Err == nil {
		w.poller.Follow(w.latest)
		if w.enforcer != nil {
			w.enforcer.Observe(w.latest)
		}
	}

	pause := reading.Interval
	if w.sampler.Interval == 0 {
		// A sample that is slow without using a core contends with the job, which the sampler's interval allows for.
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
	w.noteClients()
}
