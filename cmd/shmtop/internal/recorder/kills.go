package recorder

import (
	"path/filepath"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/oom"
)

// beginKills reads the OOM kills from before a cgroup was found.
func (r *Recorder) beginKills(c *jobCgroup) {
	if c.poller.Version == cgroup.V2 {
		c.kills, _ = c.poller.OOMKills()
		if !c.late { // the parent's counter was first read before these kills
			c.parent.kills += c.kills
		}
	} else {
		r.beginKillsV1(c)
	}
	c.killsAtOpen = c.kills
	if !c.late {
		r.oomKills += c.kills
	}
}

// beginKillsV1 adds up the counters below a job's cgroup, since v1 counts a kill only in the victim's own cgroup.
func (r *Recorder) beginKillsV1(c *jobCgroup) {
	if r.tally == nil {
		r.tally = new(oom.BeginTally(r.finder.root))
	}
	r.takeTally(false)
	for _, below := range c.poller.Subtree() {
		kills, _ := below.OOMKills() // 0 if it has gone
		c.kills += kills
	}
}

// readKills reads a job's counter on v2.
func (r *Recorder) readKills(c *jobCgroup) {
	if c.poller.Version != cgroup.V2 {
		return
	}
	if kills, _ := c.poller.OOMKills(); kills > c.kills {
		c.parent.kills += kills - c.kills
		r.addKills(c, kills-c.kills)
	}
}

// readLastKills finds the kills between the last reading of a cgroup and its removal. On v2 those are the kills in the parent's
// counter that no other job's counter explains. They go to a job that was near its limit, if several have ended at once.
func (r *Recorder) readLastKills(c *jobCgroup) {
	if c.poller.Version != cgroup.V2 {
		r.takeTally(true)
		return
	}
	total, _ := c.parent.OOMKills()
	if total <= c.parent.kills {
		return
	}
	victim := c
	for _, other := range r.cgroups {
		if other.parent != c.parent || other == c {
			continue
		}
		r.readKills(other)
		if other.fullness() > victim.fullness() && !other.exists() {
			victim = other
		}
	}
	if total > c.parent.kills {
		r.addKills(victim, total-c.parent.kills)
		c.parent.kills = total
	}
}

// fullness returns the latest charge as a fraction of the limit.
func (c *jobCgroup) fullness() float64 { return float64(c.charged) / float64(c.limit) }

// takeTally gives the kills on v1 to the jobs in whose cgroups they were.
func (r *Recorder) takeTally(fresh bool) {
	if r.tally == nil {
		return
	}
	for dir, kills := range r.tally.Take(fresh) {
		for r.cgroups[dir] == nil && dir != filepath.Dir(dir) {
			dir = filepath.Dir(dir)
		}
		if c := r.cgroups[dir]; c != nil {
			r.addKills(c, kills)
		}
	}
}

func (r *Recorder) addKills(c *jobCgroup, kills int64) {
	if c.grown == nil {
		c.grown = c.growth.grown()
	}
	c.noteLimit()
	c.kills += kills
	r.oomKills += kills
}
