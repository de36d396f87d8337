package watch

import "time"

const (
	// sampleShare and pollShare are the fractions of a CPU that regular samples and regular polls may use.
	sampleShare, pollShare = 0.006, 0.007
	// burstShare is the fraction of a CPU for extra readings. All three shares together stay under 2% of a CPU. During
	// startupPhase, startupBurstShare applies instead.
	burstShare, startupBurstShare = 0.003, 0.15
	// maxBurst and maxStartupBurst limit how much CPU time for extra readings can be saved up.
	maxBurst, maxStartupBurst = 100 * time.Millisecond, time.Second
	// fastPollInterval is the time between the polls of a growing job, unless polls would take over a fifth of that
	// time.
	fastPollInterval = 5 * time.Millisecond
	// fastPollCount is how many fast polls follow the last poll that found the job growing.
	fastPollCount = 6

	// A short job needs frequent readings, so during startupPhase the regular shares are multiplied by startupPhase
	// divided by the job's age, up to maxStartupFactor.
	startupPhase     = 25 * time.Second
	maxStartupFactor = 25

	minPause = 2 * time.Millisecond
	// wakeFactor accounts for the cost of waking up, which is about that of polling a small job.
	wakeFactor = 2
)

func startupFactor(age time.Duration) float64 {
	return min(max(startupPhase.Seconds()/age.Seconds(), 1), maxStartupFactor)
}

// pacer spaces out one kind of reading.
type pacer struct {
	// share is the fraction of a CPU that the readings may use. They are at most maxPause apart, unless the share
	// requires more.
	share    float64
	maxPause time.Duration
	// cost is an exponential moving average, so that one slow reading does not cause a long pause.
	cost time.Duration
}

func samplePacer() pacer { return pacer{share: sampleShare, maxPause: 250 * time.Millisecond} }
func pollPacer() pacer   { return pacer{share: pollShare, maxPause: 10 * time.Millisecond} }

// pause returns the time until the next reading, given the job's age and the CPU time that the last reading took.
func (p *pacer) pause(age, cost time.Duration) time.Duration {
	p.cost += (cost - p.cost) / 4
	share := p.share * startupFactor(age)
	return max(min(max(age/200, minPause), p.maxPause), time.Duration(float64(p.cost)/share))
}

// burstBudget is a leaky bucket of CPU time for extra readings: the fast polls of a growing job, and the samples that
// polls ask for.
type burstBudget struct {
	// spent is the CPU time in the bucket, and age is the job's age when the bucket was last drained.
	spent, age time.Duration
}

// allows drains the bucket, and reports whether an extra reading can be afforded. While the job is growing, half of the
// budget is kept for the sample at its peak.
func (s *burstBudget) allows(age time.Duration, growing bool) bool {
	share, most := burstShare, maxBurst
	if age < startupPhase {
		share, most = startupBurstShare, maxStartupBurst
	}
	s.spent = max(0, s.spent-time.Duration(float64(age-s.age)*share))
	s.age = age
	if growing {
		most /= 2
	}
	return s.spent < most
}
