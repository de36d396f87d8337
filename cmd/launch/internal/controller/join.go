package controller

import (
	"fmt"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/pmi"
)

const (
	joinTick = 100 * time.Millisecond
	// explainJoinAfter is the time after which launch says for which rank the others are waiting.
	explainJoinAfter = 10 * time.Second
)

// joinWatch measures how long ranks have waited for others to join, counted from the last rank that joined. It counts
// ticks instead of reading the clock, so time during which the job was stopped does not count.
type joinWatch struct {
	tick     <-chan time.Time // nil while no rank waits
	waited   time.Duration
	absent   int
	complete bool
	noticed  bool
}

// watchJoining schedules the next tick if ranks are waiting for others to join.
func (c *controller) watchJoining() {
	if w := &c.joining; w.tick == nil && !w.complete && c.ranks.server.Waiting() > 0 {
		w.tick = time.After(joinTick)
	}
}

// checkJoining handles a tick: it names a rank that has not joined, and fails the job after the join timeout.
func (c *controller) checkJoining() {
	w := &c.joining
	var absent []int
	for rank := range c.job.Plan.Size() {
		if c.ranks.server.Phase(rank) == pmi.Absent {
			absent = append(absent, rank)
		}
	}
	w.waited += joinTick
	if len(absent) != w.absent {
		w.waited, w.absent = 0, len(absent)
	}
	w.tick = nil
	w.complete = len(absent) == 0 || c.ending
	if w.complete {
		return
	}
	what := fmt.Sprintf("has not joined the job, and others have waited %v for it", w.waited)
	if len(absent) > 1 {
		what += fmt.Sprintf(" and for %d more", len(absent)-1)
	}
	switch limit := c.job.JoinTimeout; {
	case limit > 0 && w.waited >= limit:
		c.fail(rankFailure(absent[0], 1, what+" (--join-timeout)"))
	case w.waited >= explainJoinAfter && !w.noticed:
		w.noticed = true
		c.sinks.reportAsync(c.describe(rankFailure(absent[0], 1, what+" so far")))
	}
}
