package controller

import (
	"fmt"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/pmi"
)

const (
	joinTick = 100 * time.Millisecond
	// joinNotice is when the user hears whom the others are waiting for.
	joinNotice = 10 * time.Second
)

// joinWatch times how long ranks have waited for others to join, since the last one did.
// It counts ticks, so that time for which the job was stopped does not count.
type joinWatch struct {
	tick     <-chan time.Time // nil while nobody waits
	waited   time.Duration
	absent   int
	complete bool
	noticed  bool
}

// watchJoining starts the next tick if one is due.
func (s *supervisor) watchJoining() {
	if w := &s.joining; w.tick == nil && !w.complete && s.ranks.server.Waiting() > 0 {
		w.tick = time.After(joinTick)
	}
}

// checkJoining handles a tick.
func (s *supervisor) checkJoining() {
	w := &s.joining
	var absent []int
	for rank := range s.job.Plan.Size() {
		if s.ranks.server.Phase(rank) == pmi.Absent {
			absent = append(absent, rank)
		}
	}
	if w.waited += joinTick; len(absent) != w.absent {
		w.waited, w.absent = 0, len(absent)
	}
	if w.tick, w.complete = nil, len(absent) == 0 || s.ending; w.complete {
		return
	}
	what := fmt.Sprintf("has not joined the job, and others have waited %v for it", w.waited)
	if len(absent) > 1 {
		what += fmt.Sprintf(" and for %d more", len(absent)-1)
	}
	switch limit := s.job.JoinTimeout; {
	case limit > 0 && w.waited >= limit:
		s.fail(rankFailure(absent[0], 1, what+" (--join-timeout)"))
	case w.waited >= joinNotice && !w.noticed:
		w.noticed = true
		s.sinks.note(s.describe(rankFailure(absent[0], 1, what+" so far")))
	}
}
