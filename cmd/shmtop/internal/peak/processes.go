package peak

import (
	"maps"
	"slices"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// rssSlack is how far two of the kernel's counts of a process's RSS may differ, because each CPU batches its
	// updates.
	rssSlack = 2 * size.MiB
	// minRise is the smallest growth of RSS from which the private share of a process's growth is measured.
	minRise = 8 * size.MiB
	// recentPolls is how many polls apart two processes can be seen at their maxima, and still be assumed to have
	// reached those maxima at the same time.
	recentPolls = 4
)

// Process holds the counters of /proc/PID/status, in bytes.
type Process struct {
	PID                               int
	Name                              string
	RSS, Anonymous, Shared, HighWater int64
	// Forked says that the process had not called exec when it was first seen.
	Forked bool
}

// processTracker follows the private memory of a job's processes since the latest sample. It relies on the fact that a
// rise in a process's anonymous RSS is always new memory, however much of its other memory the process shares.
type processTracker struct {
	byPID map[int]*process
	polls int
	// forks is the number of processes at the latest poll that had not called exec. forksChanged says that such a
	// process has started or ended since the latest sample began. That sample then divides their copy-on-write pages
	// wrongly.
	forks        int
	forksChanged bool
	// nonPrivate is the latest sample's need, less the private memory of its processes.
	nonPrivate int64
	// lazyGrowth is the growth of the processes that use MADV_FREE, whose RSS includes pages that they have freed.
	lazyGrowth int64
	// rewritable is how much the processes can add to the need with no rise in RSS, by writing to pages that are
	// copy-on-write or that they freed with MADV_FREE.
	rewritable int64
	// rising maps the pid of each process that grew at the latest poll to that growth.
	rising map[int]int64
	// largest is a copy of the process with the highest RSS at any poll, and needAtLargest is the job's need at that
	// poll.
	largest       process
	needAtLargest int64
	// highWater is the highest VmHWM at any poll.
	highWater int64
}

// process is what the tracker remembers about one process.
type process struct {
	// last is the latest reading, whose PID is 0 before the first poll. polledAt is the number of that poll.
	last     Process
	polledAt int
	// notOwn is the part of the anonymous RSS that is another process's share or was freed with MADV_FREE. private is
	// the remainder at the latest sample.
	notOwn, private int64
	sampled         bool
	freesLazily     bool
	// recent holds the anonymous RSS at the last few polls, latest first.
	recent [recentPolls]int64
	// riseStart is the reading at which the current rise in RSS began. Once hasRisen is set, privateShare is the
	// fraction of the previous rise that was private memory.
	riseStart    Process
	hasRisen     bool
	privateShare float64
}

func (t *processTracker) get(pid int) *process {
	if t.byPID == nil {
		t.byPID = map[int]*process{}
	}
	if t.byPID[pid] == nil {
		t.byPID[pid] = &process{}
	}
	return t.byPID[pid]
}

// addSample makes a sample the baseline. It reports whether the sample is the first to show that some process uses
// MADV_FREE.
func (t *processTracker) addSample(job accounting.Job) (newlyLazy bool) {
	t.nonPrivate = *job.Need
	maps.DeleteFunc(t.byPID, func(_ int, p *process) bool { return p.polledAt != t.polls || p.last.PID == 0 })
	for _, sampled := range job.Processes {
		p := t.get(sampled.PID)
		if sampled.Private == nil || sampled.Anonymous == nil {
			continue
		}
		newlyLazy = newlyLazy || sampled.FreesLazily && !p.freesLazily
		p.freesLazily = p.freesLazily || sampled.FreesLazily
		p.private = *sampled.Private
		t.nonPrivate -= p.private
		if !t.forksChanged || p.freesLazily {
			p.notOwn = *sampled.Anonymous - p.private
			p.sampled = true
		}
	}
	if newlyLazy { // the earlier figure may have included freed pages
		t.needAtLargest = min(t.needAtLargest, *job.Need)
	}
	return newlyLazy
}

// spike holds estimates of the private memory that came and went between two polls.
type spike struct {
	// fromPrevious is how far VmHWM has risen above the RSS at the previous poll. fromNow is how far VmHWM is above the
	// present RSS, for processes that the previous poll did not see.
	fromPrevious, fromNow int64
	// atExit is what the processes that have just ended would have added, had they kept growing for one more poll.
	atExit int64
	// recent is how far the processes are below their maxima of the last few polls.
	recent int64
}

// need returns the job's need at the spike, given its needs at the previous and the latest poll. It returns 0 if there
// was no spike.
func (s spike) need(previous, now int64) (need int64) {
	if rise := max(s.fromPrevious, s.atExit); rise > 0 {
		need = previous + rise
	}
	if rise := max(s.fromNow, s.recent); rise > 0 {
		need = max(need, now+rise)
	}
	return need
}

// addPoll returns the processes' private memory, and their spikes since the last poll. The spikes are added up, because
// the processes of a parallel job tend to spike at the same time.
func (t *processTracker) addPoll(polled []Process, segments int64) (private int64, unseen spike) {
	t.lazyGrowth, t.rewritable = 0, 0
	t.polls++
	var forks int
	wereRising := t.rising
	t.rising = map[int]int64{}
	for _, now := range polled {
		p := t.get(now.PID)
		last, first := p.last, p.last.PID == 0
		// VmHWM falls only when the process calls exec.
		if now.HighWater < last.HighWater-rssSlack {
			*p = process{}
			first = true
			now.Forked = false
		}
		if first && now.Forked && !p.sampled { // a new fork still shares all its pages with its parent
			p.notOwn = now.Anonymous
		}
		if now.Forked {
			forks++
			t.forksChanged = t.forksChanged || first
		}
		hasFallen := now.HighWater > now.RSS+rssSlack
		switch {
		case first:
			p.riseStart = now
			if hasFallen && !now.Forked { // a fork inherits its parent's VmHWM
				unseen.fromNow += p.privatePart(now.HighWater-now.RSS, segments)
			}
		case hasFallen && now.HighWater > last.HighWater+rssSlack:
			unseen.fromPrevious += p.privatePart(now.HighWater-last.RSS, segments)
		}
		p.polledAt = t.polls
		p.noteRise(now)
		delete(wereRising, now.PID)
		if rise := now.Anonymous - last.Anonymous; !first && rise > 0 {
			t.rising[now.PID] = rise
		}
		t.highWater = max(t.highWater, now.HighWater)

		own := max(0, now.Anonymous-p.notOwn)
		if p.freesLazily {
			t.lazyGrowth += max(0, own-p.private)
			own = min(own, p.private)
		}
		copy(p.recent[1:], p.recent[:])
		p.recent[0] = now.Anonymous
		if !p.freesLazily {
			unseen.recent += max(0, slices.Max(p.recent[:])-p.notOwn) - own
		}
		private += own
		t.rewritable += now.Anonymous - own
	}
	t.forksChanged = t.forksChanged || forks < t.forks
	t.forks = forks
	for _, rise := range wereRising {
		unseen.atExit += rise
	}
	return private, unseen
}

// noteRise stores a reading, and measures privateShare whenever the RSS has risen by minRise.
func (p *process) noteRise(now Process) {
	p.last = now
	switch rise := now.RSS - p.riseStart.RSS; {
	case rise >= minRise:
		p.privateShare = min(1, max(0, float64(now.Anonymous-p.riseStart.Anonymous)/float64(rise)))
		p.riseStart, p.hasRisen = now, true
	case rise < 0:
		p.riseStart = now
	}
}

// privatePart estimates how much of a rise in RSS between two polls was private memory. RSS also includes mapped files
// and shared memory, so the rise is divided in the same proportion as the previous rise. If there was no previous rise,
// everything that the job's segments cannot explain counts as private.
func (p *process) privatePart(rise, segments int64) int64 {
	if p.hasRisen {
		return int64(float64(rise) * p.privateShare)
	}
	return max(0, rise-segments)
}

// noteLargest remembers the process with the highest RSS, given the job's need at the poll that was just added.
func (t *processTracker) noteLargest(polled []Process, need int64) {
	for _, now := range polled {
		if now.RSS >= t.largest.last.RSS {
			t.largest, t.needAtLargest = *t.byPID[now.PID], need
		}
	}
}

// addExit returns the job's need at a maximum RSS that no poll saw, or 0. It assumes that the largest process reached
// that maximum. confirmed says that the process with the highest VmHWM is among those that have ended.
func (t *processTracker) addExit(maxRSS, segments int64) (mark int64, confirmed bool) {
	if maxRSS > t.highWater+rssSlack {
		mark = spike{fromPrevious: t.largest.privatePart(maxRSS-t.largest.last.RSS, segments)}.need(t.needAtLargest, 0)
	}
	return mark, maxRSS > 0 && maxRSS >= t.highWater-rssSlack
}
