package recorder

import (
	"cmp"
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
)

const (
	// The bounds on the time between two readings of every job's charge. They cost a tenth of what polls do, and show which job
	// needs a poll. idlePause is the time between steps on a node without jobs.
	minChargePause, maxChargePause = 50 * time.Millisecond, 500 * time.Millisecond
	idlePause                      = minListPause
	// A job is read every fastPause for fastPeriod after it has grown, since the kernel's peak goes with the cgroup.
	fastPause, fastPeriod = 10 * time.Millisecond, 300 * time.Millisecond
	// maxStepCost bounds the CPU time of one step's polls, so that the charges are read on time.
	maxStepCost = 20 * time.Millisecond
	// wakeCost is about the CPU time of waking up for a step.
	wakeCost = 50 * time.Microsecond
	// eagerPolls is how many polls of a rising peak a cgroup gets even when the budget is spent.
	eagerPolls = 32
	// maxPollPause is the longest that a job goes without a poll, whatever the budget.
	maxPollPause = time.Minute
)

func (c *jobCgroup) isGrowing(now time.Time) bool { return now.Sub(c.grewAt) < fastPeriod }

// readCharges reads the charges that are due, ends the cgroups that have been removed, and returns the time until the next step.
func (r *Recorder) readCharges(now time.Time) time.Duration {
	if len(r.cgroups) == 0 {
		return idlePause
	}
	all := !now.Before(r.nextCharges)
	spent := threadTime()
	var removed []*jobCgroup
	anyGrowing, anyShrank := false, false
	for _, c := range r.cgroups {
		if !all && !c.isGrowing(now) {
			continue
		}
		if !c.readCharge(now) {
			removed = append(removed, c)
		}
		anyGrowing = anyGrowing || c.isGrowing(now)
		anyShrank = anyShrank || -c.rise > max(c.charged/2, noise)
	}
	cost := threadTime() - spent
	if anyShrank { // on v1, the count of an OOM kill goes with its step's cgroup
		r.takeTally(true)
	}
	if all {
		r.nextCharges = now.Add(pauseFor(cost, chargeShare, minChargePause, maxChargePause))
	} else {
		r.polls.spend(cost + wakeCost)
	}
	for _, c := range removed {
		r.end(c, now)
	}
	if anyGrowing && r.polls.left > r.polls.capacity()/4 { // the rest is kept for polls
		return fastPause
	}
	return r.nextCharges.Sub(now)
}

// readCharge reports false if the cgroup has been removed.
func (c *jobCgroup) readCharge(now time.Time) bool {
	charged, chargePeak, err := c.poller.Charge()
	if err != nil {
		return false
	}
	c.rise = charged - c.charged
	c.charged, c.chargePeak, c.seen = charged, chargePeak, now
	if c.rise > noise && charged > c.highest {
		c.grewAt = now
	}
	return true
}

// pollInterval returns how long after the latest poll the next is due.
func (c *jobCgroup) pollInterval() time.Duration {
	changed := differs(c.charged, c.polled.Charged)
	// In a cgroup that is full of cache, the need can grow while the charge stays the same.
	mayBeAtPeak := c.charged > c.highest+accounting.Tolerance(c.highest)/2
	switch {
	case c.hasUnpolledPeak(), changed && c.charged > c.highest:
		return 2 * fastPause
	case changed, !c.sawTask && c.samples < eagerSamples, c.polledAt.Sub(c.grewAt) < fastPeriod:
		return 100 * time.Millisecond
	case mayBeAtPeak:
		return 250 * time.Millisecond
	}
	// The timeline's steps grow with the job's age.
	return min(max(c.polledAt.Sub(c.opened)/4, time.Second), maxPollPause/2)
}

// pollDue polls the jobs that are due, the most overdue first, for as long as the budget lasts.
func (r *Recorder) pollDue(now time.Time) {
	type candidate struct {
		*jobCgroup
		overdue float64
	}
	var due []candidate
	for _, c := range r.cgroups {
		waited, interval := now.Sub(c.polledAt), c.pollInterval()
		if waited >= interval && r.mayPoll(c, now) {
			due = append(due, candidate{c, float64(waited) / float64(interval)})
		}
	}
	slices.SortFunc(due, func(a, b candidate) int { return cmp.Compare(b.overdue, a.overdue) })
	began := threadTime()
	for _, c := range due {
		spent := threadTime()
		if spent-began > maxStepCost || !r.mayPoll(c.jobCgroup, now) {
			continue
		}
		if r.polls.left <= 0 {
			c.unbudgetedPolls++
		}
		c.poll(now)
		r.polls.spend(threadTime() - spent)
	}
}

func (r *Recorder) mayPoll(c *jobCgroup, now time.Time) bool {
	return r.polls.left > 0 || now.Sub(c.polledAt) > maxPollPause || c.hasUnpolledPeak() && c.unbudgetedPolls < eagerPolls
}
