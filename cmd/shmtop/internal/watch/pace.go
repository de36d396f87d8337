package watch

import "time"

const (
	// The shares of a core that samples and polls take at their own pace.
	sampleShare, pollShare = 0.006, 0.007
	// spareShare is for readings out of turn. With it the whole stays under 2% of a core, once the job is no longer young.
	spareShare, youngSpareShare = 0.003, 0.15
	// mostSpare is the most of that share that can be saved up.
	mostSpare, mostYoungSpare = 100 * time.Millisecond, time.Second
	// climbPause is the time between the polls of a job that is growing, unless they take over a fifth of it.
	climbPause = 5 * time.Millisecond
	// hurriedPolls is how many such polls follow the last that found it growing.
	hurriedPolls = 6

	// A job may be over in a moment, so the shares are larger by youth over its age, up to eagerness times.
	youth     = 25 * time.Second
	eagerness = 25

	shortestPause = 2 * time.Millisecond
	// wakeFactor allows for waking up, which costs about as much as a poll of a small job.
	wakeFactor = 2
)

func youthFactor(age time.Duration) float64 {
	return min(max(youth.Seconds()/age.Seconds(), 1), eagerness)
}

// pacer spaces out one kind of reading.
type pacer struct {
	// share is the part of a core that they may take. They are no further apart than longest unless that requires it.
	share   float64
	longest time.Duration
	// cost is a moving average, so that one slow reading leaves no long gap.
	cost time.Duration
}

func samplePacer() pacer { return pacer{share: sampleShare, longest: 250 * time.Millisecond} }
func pollPacer() pacer   { return pacer{share: pollShare, longest: 10 * time.Millisecond} }

// pause returns the time until the next reading, after one that took some processor time in a job of some age.
func (p *pacer) pause(age, cost time.Duration) time.Duration {
	p.cost += (cost - p.cost) / 4
	share := p.share * youthFactor(age)
	return max(min(max(age/200, shortestPause), p.longest), time.Duration(float64(p.cost)/share))
}

// spareTime is the processor time for readings out of turn: polls of a job that is growing, and samples that polls ask for.
type spareTime struct {
	// spent is what those readings have taken and age has yet to pay back.
	spent, age time.Duration
}

// allows reports whether a reading can be afforded. A sample of a job that is still growing leaves half for its top.
func (s *spareTime) allows(age time.Duration, climbing bool) bool {
	share, most := spareShare, mostSpare
	if age < youth {
		share, most = youngSpareShare, mostYoungSpare
	}
	s.spent = max(0, s.spent-time.Duration(float64(age-s.age)*share))
	s.age = age
	if climbing {
		most /= 2
	}
	return s.spent < most
}
