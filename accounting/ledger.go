package accounting

import (
	"cmp"
	"slices"
	"time"
)

// mostFollowed bounds the files that a scan looks up by name. Any beyond it show only in the kernel's counter.
const mostFollowed = 512

// sharedLedger divides the growth of a counter of shared memory between a job and its neighbours.
// A segment that a process was seen to hold is that process's for as long as it exists. The rest may be the job's.
type sharedLedger struct {
	began   time.Time
	uid     int
	entries map[SegmentID]*ledgerEntry
	// earlierFiles are the user's files in /dev/shm from before the job, which a rerun may write again.
	earlierFiles []string
	// earlierSysV has the ids of the System V segments from before the job, whose times are too coarse to tell.
	earlierSysV map[uint64]sysvRow

	// floor is the part of the counter that no entry explains and that is older than the job.
	floor int64
	// contended says that the neighbours' shared memory has been seen to change.
	contended bool
	// accepted is the reading that the latest scan went by. It is nil before the first.
	accepted *ledgerReading
	// unexplained is the growth of the counter that no entry accounts for, and doubt is how much more it may be.
	unexplained, doubt int64
}

type ledgerEntry struct {
	name string
	// first is the size at which a segment from before the job was first seen.
	first, bytes int64
	foreign      bool
	// ours and theirs say that the job, or a neighbour, has held it at some time.
	ours, theirs bool
}

// ledgerReading is how the counter was divided at one moment.
type ledgerReading struct {
	// counter is the lower of its values before and after the neighbours were read, and drift the difference.
	counter, drift int64
	// explained is the sum of all entries, and theirs of the neighbours'.
	explained, theirs int64
	// freeing says that a neighbour's memory was on its way out.
	freeing bool
}

func (r ledgerReading) rest() int64 { return r.counter - r.explained }

func newSharedLedger(r *reader, root *process, scope Scope, began time.Time) sharedLedger {
	status, _ := r.readStatus(root) // a root that has gone fails the scan later
	l := sharedLedger{began: began, uid: status.UID, entries: map[SegmentID]*ledgerEntry{}}
	if !scope.withoutRoot {
		return l
	}
	l.earlierSysV = r.readSysV()
	for file := range r.sharedFiles(16 * mostFollowed) {
		if file.uid == l.uid && file.allocated >= leastMove && len(l.earlierFiles) < mostFollowed {
			l.earlierFiles = append(l.earlierFiles, file.path)
		}
	}
	return l
}

// backdate corrects the times of the System V segments that were there before the job.
func (l *sharedLedger) backdate(sizes map[SegmentID]SegmentSize) {
	for id, measured := range sizes {
		if _, earlier := l.earlierSysV[id.Inode]; earlier && id.Kind == SysV {
			measured.created = l.began.Add(-time.Second)
			sizes[id] = measured
		}
	}
}

// read takes the segments that the job and its neighbours hold, and the counter from before and after the neighbours'.
func (l *sharedLedger) read(r *reader, ours, theirs map[SegmentID]*segmentUse, before, after int64) ledgerReading {
	l.enter(theirs, false)
	l.enter(ours, true)
	l.followUnheld(r, func(id SegmentID) bool { return ours[id] != nil || theirs[id] != nil })
	now := ledgerReading{counter: min(before, after), drift: distance(before, after)}
	for _, entry := range l.entries {
		now.explained += entry.bytes
		if entry.theirs {
			now.theirs += entry.bytes
		}
	}
	l.contended = l.contended || l.accepted != nil && distance(now.theirs, l.accepted.theirs) >= leastMove
	return now
}

// isSettledBy reports whether a reading needs no other to confirm it.
func (l *sharedLedger) isSettledBy(now ledgerReading) bool {
	if l.accepted == nil {
		return !now.freeing && now.drift < leastMove
	}
	return now.rest()-l.floor < l.unexplained+leastMove || !now.freeing && !l.contended
}

// accept goes by the lowest of a scan's readings.
func (l *sharedLedger) accept(readings []ledgerReading) {
	lowest := slices.MinFunc(readings, func(a, b ledgerReading) int { return cmp.Compare(a.rest()+a.drift, b.rest()+b.drift) })
	previous := l.accepted
	l.accepted = &lowest
	switch {
	case previous == nil:
		l.floor = lowest.rest()
	// Older memory that is freed must not hide as much of the job's. Only a state that lasts is proof of that.
	case lowest.drift+distance(lowest.counter, previous.counter)+distance(lowest.explained, previous.explained) < leastMove:
		l.floor = min(l.floor, lowest.rest())
	}
	unexplained, earlier := max(0, lowest.rest()-l.floor), l.unexplained
	l.unexplained = unexplained
	if !slices.ContainsFunc(readings, func(r ledgerReading) bool { return !r.freeing }) {
		l.unexplained = min(unexplained, earlier)
	}
	l.doubt = unexplained - l.unexplained
	if l.contended {
		l.doubt += lowest.drift
	}
}

// attribute gives g the shared memory that the job has, or may have, beyond the segments that it holds.
func (l *sharedLedger) attribute(g *growth, ours map[SegmentID]*segmentUse) {
	held, doubtful := int64(0), l.unexplained
	g.contested = map[SegmentID]bool{}
	for id, entry := range l.entries {
		switch {
		case !entry.ours:
		case entry.foreign && id.Kind.outlivesHolders():
			doubtful += max(0, entry.bytes-entry.first)
		case ours[id] != nil:
			g.contested[id] = entry.theirs
			held += entry.bytes
		case entry.theirs:
			doubtful += entry.bytes
		case id.Kind == Tmpfs:
			g.unheld.TmpfsFiles += entry.bytes
		default:
			g.unheld.OtherShared += entry.bytes
		}
	}
	g.attributed = g.unheld.Need()
	// Nothing can be the job's that the cgroup is not charged for.
	g.unheld.OtherShared += max(0, min(doubtful, l.accepted.counter-held-g.attributed), l.rewritten())
	g.Shared, g.Contended = l.accepted.counter, l.contended
}

func (l *sharedLedger) enter(segments map[SegmentID]*segmentUse, ours bool) {
	for id, use := range segments {
		if use.pooled { // in no counter of shared memory
			continue
		}
		entry := l.entries[id]
		if entry == nil {
			entry = &ledgerEntry{foreign: use.isForeign(l.began, l.uid)}
			l.entries[id] = entry
			if use.predates(l.began) {
				entry.first = use.Resident
				l.floor -= entry.first // it was in the counter all along
			}
		}
		entry.name, entry.bytes = use.Name, use.Resident
		entry.ours = entry.ours || ours
		entry.theirs = entry.theirs || !ours
	}
}

// followUnheld looks up the entries that nobody holds any more, and drops those that have been freed.
func (l *sharedLedger) followUnheld(r *reader, isHeld func(SegmentID) bool) {
	followed := 0
	for id, entry := range l.entries {
		if isHeld(id) {
			continue
		}
		measured, exists := r.lookUp(id, entry.name)
		if !exists || followed == mostFollowed {
			delete(l.entries, id)
			continue
		}
		followed++
		entry.bytes = measured.Allocated - measured.Swapped
	}
}

// rewritten returns the size of the user's earlier files that have changed, and that no other entry covers.
// A job that writes a file over its last run's leaves the counter as it was.
func (l *sharedLedger) rewritten() (bytes int64) {
	for _, path := range l.earlierFiles {
		file, exists := statFile(path)
		entry := l.entries[SegmentID{Kind: Tmpfs, Device: file.device, Inode: file.inode}]
		if exists && file.changed.After(l.began) && (entry == nil || entry.foreign && !entry.theirs) {
			bytes += file.allocated
		}
	}
	return bytes
}
