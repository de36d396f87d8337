package controller

import (
	"slices"
	"time"
)

const (
	// simultaneousWithin is the interval within which two signs of failure count as simultaneous, so that their order
	// means nothing.
	simultaneousWithin = 80 * time.Millisecond
	// hangUpTimeout is how long a rank that has closed its PMI socket unannounced gets to print its error and exit.
	hangUpTimeout = time.Second
)

// causeFinder finds the root cause of a job's failure: the rank that failed first. A failure spreads to other ranks
// within microseconds, faster than reports reach the controller, so the first report may come from a victim. Ranks that
// use onecopy report which peer made them fail (see peererror.go). For other programs, only the timing is known.
//
// A causeFinder never reads the clock. Its callers pass the time, so tests can simulate it.
type causeFinder struct {
	exitTimeout time.Duration  // for a rank that has announced its failure, or that others blame
	exited      []bool         // by rank
	failing     []*failingRank // by rank; nil for one that has shown no sign of failure
	peerErrors  [][]peerError  // by rank, oldest first

	candidates []*failingRank // the possible root causes, in the order of their first sign of failure
	first      *failingRank   // the first candidate whose failure became known; no candidates are added after that
	awaited    int            // the rank for which the last call of rootCause was waiting
}

// failingRank is a rank that has shown a sign of failure: it has announced one, closed its PMI socket, or exited badly.
type failingRank struct {
	rank      int
	since     time.Time // when it showed the first sign
	failure   *Failure  // nil while the rank has hung up and still runs
	known     time.Time // when failure was set
	announced bool      // the rank announced its failure before any peer could notice it
}

func newCauseFinder(size int, exitTimeout time.Duration) causeFinder {
	return causeFinder{exitTimeout: exitTimeout, exited: make([]bool, size), failing: make([]*failingRank, size), peerErrors: make([][]peerError, size)}
}

// markFailing returns the record of a failing rank, and creates it if needed. A rank that is not also a candidate can
// be the root cause only if a peer error points to it.
func (c *causeFinder) markFailing(rank int, now time.Time) *failingRank {
	if c.failing[rank] == nil {
		c.failing[rank] = &failingRank{rank: rank, since: now}
	}
	return c.failing[rank]
}

// markCandidate is markFailing for a rank that may be the root cause. Once some failure is known, later signs count as
// its consequences, so they add no candidates.
func (c *causeFinder) markCandidate(rank int, now time.Time) *failingRank {
	if c.failing[rank] == nil && c.first == nil {
		c.candidates = append(c.candidates, c.markFailing(rank, now))
	}
	return c.markFailing(rank, now)
}

// recordFailure records how a rank has failed. Only its first failure counts.
func (c *causeFinder) recordFailure(s *failingRank, failure *Failure, now time.Time) {
	if s.failure != nil {
		return
	}
	s.failure, s.known = failure, now
	if c.first == nil && slices.Contains(c.candidates, s) {
		c.first = s
	}
}

// rootCause returns the job's failure. If that is still undecided, it returns the time at which to call it again, which
// is zero if nothing is wrong.
func (c *causeFinder) rootCause(now time.Time) (*Failure, time.Time) {
	if len(c.candidates) == 0 {
		return nil, time.Time{}
	}
	cause, wait := c.trace(now)
	c.awaited = cause
	switch {
	case !wait.IsZero():
		return nil, wait
	case cause != c.candidates[0].rank:
		return c.rootCauseAmong([]*failingRank{c.failing[cause]}, now)
	}
	return c.rootCauseAmong(slices.DeleteFunc(slices.Clone(c.candidates), func(s *failingRank) bool {
		_, explained := c.explanation(s.rank, now)
		return explained && s.rank != cause
	}), now)
}

// rootCauseAmong is rootCause for candidates that blame no peer. It decides by timing. Among the candidates that failed
// simultaneously with the earliest, it prefers one that was killed by a signal, then the earliest if it announced its
// failure, and then the first to exit.
func (c *causeFinder) rootCauseAmong(candidates []*failingRank, now time.Time) (*Failure, time.Time) {
	earliest := candidates[0]
	together := earliest.since.Add(simultaneousWithin)
	undecided := false
	var first *failingRank // the candidate whose failure became known first
	for _, s := range candidates {
		switch {
		case s.since.After(together):
		case s.failure == nil:
			undecided = true
		case s.failure.Signal != 0: // a peer's failure makes a rank exit, but does not kill it
			return s.failure, time.Time{}
		case first == nil || s.known.Before(first.known):
			first = s
		}
	}
	limit := earliest.since.Add(hangUpTimeout)
	if earliest.announced {
		limit = earliest.since.Add(c.exitTimeout)
	}
	switch {
	case earliest.announced && earliest.failure == nil && now.Before(limit):
		return nil, limit
	case earliest.announced && earliest.failure != nil:
		return earliest.failure, time.Time{}
	case undecided && now.Before(together):
		return nil, together
	case !earliest.announced && first != nil && !first.known.After(together):
		return first.failure, time.Time{}
	case earliest.failure != nil:
		return earliest.failure, time.Time{}
	case now.Before(limit):
		return nil, limit
	}
	return rankFailure(earliest.rank, 1, "left the job without finalizing"), time.Time{}
}
