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
	c.killsAtOpen, c.peakAtKill = c.kills, c.first.Peak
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

// readKills gives the new OOM kills below a parent to its jobs. If fresh is not set, the kills on v1 may lag a little.
func (r *Recorder) readKills(parent *parentCgroup, fresh bool) {
	if parent.Version == cgroup.V1 {
		r.takeTally(fresh)
		return
	}
	// The parent's counter includes its jobs', so theirs are read only when it has risen.
	total, _ := parent.OOMKills()
	if total <= parent.kills {
		parent.kills = total // it falls if the parent has been made anew
		return
	}
	var removed *jobCgroup
	for _, c := range r.cgroups {
		if c.parent != parent {
			continue
		}
		kills, exists := c.poller.OOMKills()
		switch {
		case kills > c.kills:
			parent.kills += kills - c.kills
			r.addKills(c, kills-c.kills)
		case !exists && (removed == nil || c.fullness() > removed.fullness()):
			removed = c
		}
	}
	// Any other kills were in a cgroup that has just been removed. Of several, the one nearest to its limit is taken.
	unexplained := max(0, total-parent.kills)
	parent.kills += unexplained
	if removed != nil && unexplained > 0 {
		r.addKills(removed, unexplained)
		removed.killedUnseen = true
	} else {
		r.oomKills += unexplained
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
	c.peakAtKill = nil
	if _, mark, err := c.poller.Charge(); err == nil && mark > 0 && c.exists() {
		c.peakAtKill = &mark
	}
	c.kills += kills
	r.oomKills += kills
}
