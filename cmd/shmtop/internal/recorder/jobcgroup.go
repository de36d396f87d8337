package recorder

import (
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/leftovers"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// noise is the smallest change of a charge that calls for a poll. The kernel charges each CPU in batches of 256 KiB.
	noise = size.MiB
	// The time between two listings of a cgroup's processes is at least a tenth of its age, within these bounds.
	minProcessListPause, maxProcessListPause = 200 * time.Millisecond, 5 * time.Second
	// unknown stands for a uid, a step or a restart count that has not been seen.
	unknown = -1
)

// jobCgroup measures one cgroup of a job, from when it is found until it is removed.
type jobCgroup struct {
	identity
	parent    *parentCgroup
	poller    *sampler.CgroupPoller
	tracker   peak.Tracker
	growth    growthTracker
	leftovers *leftovers.Tracker
	// run is nil until enough of the identity is known.
	run *run
	// opened is when the cgroup was found, and seen when it was last read. listedAt is when its parent last listed it.
	opened, seen, listedAt time.Time
	ended                  bool
	// first is the first reading. late says that the cgroup may have existed long before it.
	first cgroup.Usage
	late  bool

	// charged and chargePeak are from the latest reading of the charge alone. rise is how much that reading added to the charge.
	charged, chargePeak, rise int64
	// polled is the latest poll's usage, and highest the highest need at any poll.
	polled                      cgroup.Usage
	highest                     int64
	polledAt, processesListedAt time.Time
	// chargedAtListing is the charge when the processes were last listed.
	chargedAtListing int64
	// unbudgetedPolls counts the polls that were taken although the budget was spent.
	unbudgetedPolls int
	// grewAt is when the job last grew near its peak.
	grewAt time.Time

	// sampledAt is when the latest sample began. The next two fields are the shared memory and the charge at that time.
	sampledAt                       time.Time
	sharedAtSample, chargedAtSample int64
	// samples counts from the first that showed a task, once there is one.
	samples       int
	sampling      bool
	sawTask       bool
	sampleFailure error

	// kills counts the OOM kills since the cgroup was made, and killsAtOpen those of them from before it was found.
	kills, killsAtOpen int64
	// peakAtKill is the kernel's high-water mark from after the latest kill. It is nil if the cgroup had gone by then.
	peakAtKill *int64
	// killedUnseen says that a kill came after the last reading.
	killedUnseen bool
	limit        int64
	grown        []record.Growth
	left         []record.Leftover
}

// identity is what a cgroup shows of the job that it is for.
type identity struct {
	// number is empty while only the job's SLUID is known, and node is empty unless the cgroup's path has it.
	number, node, user string
	uid                int
	// restarts is a task's SLURM_RESTART_COUNT.
	restarts int
	// began is when the oldest process started, or zero.
	began time.Time
	// wholeRun says that the cgroup has a step which lasts as long as the run does. lastStep is the highest number of any other.
	wholeRun bool
	lastStep int
}

// open starts to measure a cgroup. A cgroup that cannot be read is tried again at the next listing.
func (r *Recorder) open(group cgroup.Group, named accounting.SlurmCgroup, parent *parentCgroup, now time.Time) {
	poller := sampler.NewCgroupPoller(group)
	usage, err := poller.Usage()
	if err != nil {
		poller.Close()
		return
	}
	c := &jobCgroup{
		identity: identity{number: named.Number, node: named.Node, uid: named.UID, restarts: unknown, lastStep: unknown},
		parent:   parent, poller: poller, leftovers: r.leftovers.Track(group, now), limit: cgroup.Unlimited,
		opened: now, seen: now, listedAt: now, first: usage, late: parent.listedAt.IsZero(), charged: usage.Charged,
	}
	c.tracker.BeginInCgroup(usage)
	if !c.late {
		c.growth.beginEmpty(parent.listedAt)
	}
	r.cgroups[group.Dir] = c
	r.beginKills(c)
	c.poll(now)
}

func (c *jobCgroup) exists() bool {
	_, err := os.Stat(c.poller.Dir)
	return err == nil
}

// poll gives the tracker a reading of the cgroup's counters and of its processes.
func (c *jobCgroup) poll(now time.Time) {
	mayHaveNewProcess := !c.sawTask && c.samples < eagerSamples || differs(c.charged, c.chargedAtListing)
	pause := min(max(now.Sub(c.opened)/10, minProcessListPause), maxProcessListPause)
	if mayHaveNewProcess && now.Sub(c.processesListedAt) >= pause {
		c.poller.List()
		c.noteSteps()
		c.processesListedAt, c.chargedAtListing = now, c.charged
		c.noteLimit()
	}
	poll := c.poller.Read()
	if poll.Usage != nil { // otherwise the cgroup has just been removed
		c.addPoll(poll, now)
	}
	c.polledAt = now
}

func (c *jobCgroup) addPoll(poll peak.Poll, now time.Time) {
	c.tracker.AddPoll(now.Sub(c.opened), poll)
	c.growth.add(now, c.tracker.PolledNeed(), poll)
	c.polled, c.seen = *poll.Usage, now
	c.highest = max(c.highest, c.tracker.PolledNeed())
	if c.tracker.IsGrowing() {
		c.grewAt = now
	}
}

// peak returns the peak so far. The tolerance that an inexact figure gets must not lift it above the kernel's own high-water mark,
// or a job would seem to have needed more than its limit.
func (c *jobCgroup) peak() peak.Peak {
	p := c.tracker.Peak()
	mark := max(c.chargePeak, orZero(c.polled.Peak))
	// Swap and huge pages can put a reading itself above the mark.
	if !p.Exact && mark > 0 && orZero(p.Bytes) > mark && max(c.highest, orZero(p.Sampled)) <= mark {
		p.Bytes = &mark
	}
	return p
}

// noteLimit keeps the cgroup's limit, which can no longer be read if an OOM kill is found only after the job has ended.
func (c *jobCgroup) noteLimit() {
	if limit := c.poller.Limit(); limit != cgroup.Unlimited {
		c.limit = limit
	}
}

func (c *jobCgroup) noteSteps() {
	if c.wholeRun {
		return
	}
	for _, child := range c.poller.Children() {
		step, _, _ := strings.Cut(strings.TrimPrefix(path.Base(child.Path), "step_"), "+")
		if number, err := strconv.Atoi(step); err == nil {
			c.lastStep = max(c.lastStep, number)
		}
		c.wholeRun = c.wholeRun || step == "batch" || step == "extern"
	}
}

// hasUnpolledPeak reports whether the kernel's high-water mark has risen since the latest poll.
func (c *jobCgroup) hasUnpolledPeak() bool {
	return c.polled.Peak != nil && c.chargePeak > *c.polled.Peak+noise
}

// end finishes a cgroup that has been removed.
func (r *Recorder) end(c *jobCgroup, now time.Time) {
	if c.hasUnpolledPeak() {
		usage := c.polled
		usage.Peak = &c.chargePeak
		c.tracker.AddPoll(c.seen.Sub(c.opened), peak.Poll{Usage: &usage})
	}
	r.readKills(c.parent, true)
	c.poller.Close()
	c.ended = true
	delete(r.cgroups, c.poller.Dir)
	if c.run != nil && c.run.described {
		c.uid = c.run.job.UID
	}
	if left := c.leftovers.Finish(c.uid); c.uid != unknown {
		c.left = left
	}
	if c.run == nil {
		r.runs.unjoined = append(r.runs.unjoined, c)
	} else {
		r.endInRun(c)
	}
	r.nextSave = now
}

func differs(a, b int64) bool { return max(a-b, b-a) > noise }
