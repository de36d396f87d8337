package peak

import (
	"maps"
	"slices"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// lag is how far the kernel's counts of a process's RSS may differ, since each CPU keeps a part of them.
	lag = 2 * size.MiB
	// leastRise is the growth of RSS that shows what a process is growing by.
	leastRise = 8 * size.MiB
	// recentPolls is how many polls apart the heights of two processes can be seen, and have overlapped between them.
	recentPolls = 4
)

// Process is the counters in a process's status, in bytes.
type Process struct {
	PID                               int
	RSS, Anonymous, Shared, HighWater int64
	// Forked says that it had started no program of its own when it was first seen.
	Forked bool
}

// processes follows the private memory of a job's processes from the latest sample on.
// A rise in a process's anonymous RSS is always new memory, however much of the rest it shares.
type processes struct {
	byPID map[int]*process
	polls int
	// forks is how many at the latest poll had forked and started no program. ForksChanged says that some have come or gone
	// since the latest sample began, which then has the wrong shares of the pages that they had in common.
	forks        int
	forksChanged bool
	// rest is the latest sample's need, without the private memory of its processes.
	rest int64
	// lazyGrowth is the rise of the processes whose RSS has pages in it that they have given up.
	lazyGrowth int64
	// rewritable is what they can add with no rise in RSS, by writing to pages that they share or have given up.
	rewritable int64
	// rising has the growth since the poll before of each process that had any.
	rising map[int]int64
	// fullest is the process with the highest RSS at any poll, as it was then, and level was the job's need then.
	fullest process
	level   int64
	// highWater is the highest mark at any poll.
	highWater int64
}

type process struct {
	// last has no PID before the first poll, and polledAt is the number of its poll.
	last     Process
	polledAt int
	// notOwn is the part of its anonymous RSS that is another's share, or given up. Private is the rest, at the latest sample.
	notOwn, private int64
	sampled         bool
	freesLazily     bool
	// recent has its anonymous RSS at the last few polls, latest first.
	recent [recentPolls]int64
	// from is where its latest rise began, and risen says that privateShare has the part of a rise that was private memory.
	from         Process
	risen        bool
	privateShare float64
}

func (ps *processes) get(pid int) *process {
	if ps.byPID == nil {
		ps.byPID = map[int]*process{}
	}
	if ps.byPID[pid] == nil {
		ps.byPID[pid] = &process{}
	}
	return ps.byPID[pid]
}

// addSample reports whether it is the first to show that some process uses MADV_FREE.
func (ps *processes) addSample(job accounting.Job) (newlyLazy bool) {
	ps.rest = *job.Need
	maps.DeleteFunc(ps.byPID, func(_ int, p *process) bool { return p.polledAt != ps.polls || p.last.PID == 0 })
	for _, sampled := range job.Processes {
		p := ps.get(sampled.PID)
		if sampled.Private == nil || sampled.Anonymous == nil {
			continue
		}
		newlyLazy = newlyLazy || sampled.FreesLazily && !p.freesLazily
		p.freesLazily = p.freesLazily || sampled.FreesLazily
		p.private = *sampled.Private
		ps.rest -= p.private
		if !ps.forksChanged || p.freesLazily {
			p.notOwn, p.sampled = *sampled.Anonymous-p.private, true
		}
	}
	if newlyLazy { // the level may have had such pages in it
		ps.level = min(ps.level, *job.Need)
	}
	return newlyLazy
}

// spike is a rise in a process's high-water mark that no poll saw, as private memory.
type spike struct {
	// fromPrevious is above the process's RSS at the poll before. FromNow is for one that was not polled then.
	fromPrevious, fromNow int64
	// atExit is what the processes that have ended since would have added, had they grown for as long again.
	atExit int64
	// recent is how far the processes are below the heights that they have just had.
	recent int64
}

// above returns the job's need at the spike, given its needs at the two polls, or 0 if there was none.
func (s spike) above(previous, now int64) (need int64) {
	if rise := max(s.fromPrevious, s.atExit); rise > 0 {
		need = previous + rise
	}
	if rise := max(s.fromNow, s.recent); rise > 0 {
		need = max(need, now+rise)
	}
	return need
}

// addPoll returns the processes' private memory, and their spikes since the last poll.
// Those are added up, since the processes of a parallel job tend to have them together.
func (ps *processes) addPoll(polled []Process, segments int64) (private int64, unseen spike) {
	ps.lazyGrowth, ps.rewritable = 0, 0
	ps.polls++
	var forks int
	wereRising := ps.rising
	ps.rising = map[int]int64{}
	for _, now := range polled {
		p := ps.get(now.PID)
		last, first := p.last, p.last.PID == 0
		if now.HighWater < last.HighWater-lag { // it has started another program
			*p, first = process{}, true
			now.Forked = false
		}
		if first && now.Forked && !p.sampled { // its pages are its parent's
			p.notOwn = now.Anonymous
		}
		if now.Forked {
			forks++
			ps.forksChanged = ps.forksChanged || first
		}
		hasFallen := now.HighWater > now.RSS+lag
		switch {
		case first:
			p.from = now
			if hasFallen && !now.Forked { // a fork begins with its parent's mark
				unseen.fromNow += p.privatePart(now.HighWater-now.RSS, segments)
			}
		case hasFallen && now.HighWater > last.HighWater+lag:
			unseen.fromPrevious += p.privatePart(now.HighWater-last.RSS, segments)
		}
		p.polledAt = ps.polls
		p.noteRise(now)
		delete(wereRising, now.PID)
		if rise := now.Anonymous - last.Anonymous; !first && rise > 0 {
			ps.rising[now.PID] = rise
		}
		ps.highWater = max(ps.highWater, now.HighWater)

		own := max(0, now.Anonymous-p.notOwn)
		if p.freesLazily {
			ps.lazyGrowth += max(0, own-p.private)
			own = min(own, p.private)
		}
		copy(p.recent[1:], p.recent[:])
		p.recent[0] = now.Anonymous
		if !p.freesLazily {
			unseen.recent += max(0, slices.Max(p.recent[:])-p.notOwn) - own
		}
		private += own
		ps.rewritable += now.Anonymous - own
	}
	ps.forksChanged, ps.forks = ps.forksChanged || forks < ps.forks, forks
	for _, rise := range wereRising {
		unseen.atExit += rise
	}
	return private, unseen
}

func (p *process) noteRise(now Process) {
	p.last = now
	switch rise := now.RSS - p.from.RSS; {
	case rise >= leastRise:
		p.privateShare = min(1, max(0, float64(now.Anonymous-p.from.Anonymous)/float64(rise)))
		p.from, p.risen = now, true
	case rise < 0:
		p.from = now
	}
}

// privatePart returns how much of a rise in RSS that nobody saw was private memory. RSS has mapped files and shared
// memory in it too, so the rise is divided as the one before it was. If there was none, it is all private memory,
// but for what the job's segments can explain.
func (p *process) privatePart(rise, segments int64) int64 {
	if p.risen {
		return int64(float64(rise) * p.privateShare)
	}
	return max(0, rise-segments)
}

// noteLevel takes the job's need at the poll that has just been added.
func (ps *processes) noteLevel(polled []Process, level int64) {
	for _, now := range polled {
		if now.RSS >= ps.fullest.last.RSS {
			ps.fullest, ps.level = *ps.byPID[now.PID], level
		}
	}
}

// addExit returns the job's need at a maximum RSS that no poll saw, or 0. The fullest process is the likeliest to have
// reached it. Confirmed says that the process with the highest mark has ended.
func (ps *processes) addExit(maxRSS, segments int64) (mark int64, confirmed bool) {
	if maxRSS > ps.highWater+lag {
		mark = spike{fromPrevious: ps.fullest.privatePart(maxRSS-ps.fullest.last.RSS, segments)}.above(ps.level, 0)
	}
	return mark, maxRSS > 0 && maxRSS >= ps.highWater-lag
}
