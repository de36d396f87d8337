package peak

import (
	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

// unsampled follows the shared and kernel memory of a job without a cgroup of its own. Only a sample can tell that from
// its neighbours'. If it comes and goes before one is taken, the polls' estimate has to serve.
type unsampled struct {
	// last is from the latest poll, sampled from the poll before the latest sample, and first from before the job.
	// Begun is from the poll before the next sample.
	last, sampled, first, begun traces
	polled                      bool
	// quiet takes all growth of the counter for the job's. Contended is for neighbours whose shared memory changes too.
	quiet, contended height
	// active says that the neighbours' RSS has changed. Untraced says that shared memory has gone since then
	// that none of the job's processes or files showed, so that it was probably theirs.
	active, untraced bool
	// judged says that a sample has been taken since the heights were.
	judged bool
}

// traces are the counts that rise with the job's shared and kernel memory.
type traces struct {
	// counter is the shared memory, less what a neighbour maps.
	counter, kernel int64
	// private is the unreclaimable private memory, less the neighbours' that are polled.
	private int64
	// mapped is the sum of its processes' shared RSS, and tmpfs what the usual tmpfs file systems hold.
	mapped, tmpfs int64
	// neighbours is the RSS of the neighbours that are polled.
	neighbours int64
	// mostMapped is the highest shared RSS of one process.
	mostMapped int64
	// anonymous is the sum of their anonymous RSS.
	anonymous int64
}

// height is the highest estimate of the need since a sample, with the traces by which to tell that it has passed.
type height struct {
	need int64
	traces
}

func tracesOf(poll Poll) traces {
	t := traces{counter: poll.Usage.Shared - poll.NeighbourShared, tmpfs: poll.Tmpfs, neighbours: poll.NeighbourAnonymous + poll.NeighbourShared}
	t.private = poll.Usage.Unreclaimable() - poll.Usage.Shared - poll.Usage.Kernel - poll.Usage.Sockets - poll.NeighbourAnonymous
	for _, p := range poll.Processes {
		t.mapped += p.Shared
		t.mostMapped = max(t.mostMapped, p.Shared)
		t.anonymous += p.Anonymous
	}
	if poll.Usage.Version == cgroup.V2 { // elsewhere the count has reclaimable slab in it, or is the whole node's
		t.kernel = poll.Usage.Kernel + poll.Usage.Sockets
	}
	return t
}

// follow takes a poll, and returns the job's private memory by the counters. Their growth since the job began gives that,
// if polls can follow the neighbours. It drifts a little, so their growth since the latest sample refines it.
func (u *unsampled) follow(poll Poll, sampled *accounting.Job) (private int64) {
	u.last = tracesOf(poll)
	if !u.polled {
		u.first, u.sampled, u.polled = u.last, u.last, true
		u.first.private -= sampled.Breakdown.Private
	}
	u.active = u.active || max(u.last.neighbours-u.first.neighbours, u.first.neighbours-u.last.neighbours) > 2*lag
	if h := u.quiet; u.active && h.counter-u.last.counter > accounting.Tolerance(0) && h.need > 0 {
		u.untraced = u.untraced || h.mapped+h.tmpfs-u.last.mapped-u.last.tmpfs <= lag
	}
	private = sampled.Breakdown.Private + max(0, u.last.private-u.sampled.private)
	if !sampled.Enclosing.Busy {
		whole := u.last.private - u.first.private
		private = min(max(private, whole-lag), whole)
	}
	return private
}

// sharedGrowth returns the growth of the job's shared memory since the latest sample, if the neighbours' has changed
// only as polls show. AtMost is for when they have freed all that they held, but for what one of them still maps.
func (u *unsampled) sharedGrowth(sampled accounting.Enclosing) (grown, atMost int64) {
	return u.last.counter - (sampled.Shared - sampled.Mapped), u.last.counter - (sampled.Shared - sampled.OthersShared)
}

// freed returns how much of the latest sample's shared and kernel memory has gone since.
// A job's next phase would otherwise be added to its last.
func (u *unsampled) freed(memory accounting.Breakdown, sampled accounting.Enclosing) int64 {
	grown, atMost := u.sharedGrowth(sampled)
	if sampled.Contended {
		grown = min(atMost, max(grown, u.last.mapped+u.last.tmpfs-u.sampled.mapped-u.sampled.tmpfs))
	}
	return max(0, min(-grown, memory.Segments+memory.TmpfsFiles+memory.OtherShared)) +
		max(0, min(u.sampled.kernel-u.last.kernel, memory.Sockets+memory.Kernel))
}

// estimate takes the need that the job's RSS gives at the latest poll, and the pages that it may have rewritten besides.
// It returns how much more the job may need, the part of that which is probably not a neighbour's,
// and any need that passed while the latest sample was being taken.
func (u *unsampled) estimate(level, rewritten, segments int64, sampled accounting.Enclosing) (more, probable, missed int64) {
	if u.judged {
		missed = u.passed(sampled)
		u.forgetHeights()
	}
	kernel := max(0, u.last.kernel-u.sampled.kernel)
	grown, atMost := u.sharedGrowth(sampled)
	// A process that maps the segments that the sample had adds nothing.
	traced := max(0, min(u.last.mapped-u.sampled.mapped, u.last.mostMapped-segments)) + max(0, u.last.tmpfs-u.sampled.tmpfs)
	possible, likely := kernel+max(0, min(grown, atMost)), kernel+max(0, min(traced, atMost))
	more = max(possible, likely) + rewritten
	if sampled.Busy { // only a sample can tell whose those pages are
		rewritten = 0
	}
	u.quiet.raise(level, possible+rewritten, u.last)
	u.contended.raise(level, likely+rewritten, u.last)
	if sampled.Contended {
		return more, likely + rewritten, missed
	}
	return more, more, missed
}

func (u *unsampled) forgetHeights() { u.quiet, u.contended, u.judged = height{}, height{}, false }

func (h *height) raise(level, more int64, now traces) {
	if more > 0 && level+more > h.need {
		*h = height{level + more, now}
	}
}

// passed returns the highest estimate since the last sample if some part of it has gone by the latest poll, and else 0.
func (u *unsampled) passed(neighbours accounting.Enclosing) int64 {
	h, now := u.quiet, u.last
	fall := h.counter - now.counter
	if neighbours.Contended {
		h = u.contended
		fall = h.mapped + h.tmpfs - now.mapped - now.tmpfs
	}
	if !neighbours.Busy {
		fall = max(fall, h.private-now.private)
	}
	if max(fall, h.kernel-now.kernel, h.anonymous-now.anonymous) > lag {
		return h.need
	}
	return 0
}

// addSample returns the need that the sample has come too late for, or 0.
func (u *unsampled) addSample(neighbours accounting.Enclosing) int64 {
	u.sampled, u.judged = u.begun, true
	return u.passed(neighbours)
}
