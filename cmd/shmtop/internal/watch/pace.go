package watch

import "time"

const (
	// The shares of a core that samples and polls take at their own pace.
	sampleShare, pollShare = 0.007, 0.006
	// spareShare is for samples of heights that polls have found. With it the whole stays under 2% of a core.
	spareShare = 0.004
	// mostSpare is the most of that share that can be saved up.
	mostSpare = 200 * time.Millisecond

	// A job may be over in a moment, so the shares are larger by youth over its age, up to eagerness times.
	youth     = 25 * time.Second
	eagerness = 25

	shortestPause      = 2 * time.Millisecond
	longestSamplePause = 250 * time.Millisecond
	longestPollPause   = 10 * time.Millisecond
)

// pause returns the time between readings that cost some processor time each, for a job of some age.
// It is no longer than longest unless they would then take more than their share of a core.
func pause(age, cost, longest time.Duration, share float64) time.Duration {
	share *= min(max(youth.Seconds()/age.Seconds(), 1), eagerness)
	return max(min(max(age/200, shortestPause), longest), time.Duration(float64(cost)/share))
}

// spareTime is the processor time that is left for samples out of turn.
type spareTime struct {
	// spent is what those samples have taken and age has yet to pay back.
	spent, age time.Duration
}

// allows reports whether a sample can be afforded. One of a job that is still rising leaves half for its top.
func (s *spareTime) allows(age time.Duration, rising bool) bool {
	s.spent = max(0, s.spent-time.Duration(float64(age-s.age)*spareShare))
	s.age = age
	if rising {
		return s.spent < mostSpare/2
	}
	return s.spent < mostSpare
}
