package accounting

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// These bound the closed segments that a scan looks up by name, and the names that it lists in a directory.
// Any beyond them show only in the kernel's counter.
const (
	mostFollowed = 512
	mostListed   = 20_000
)

// A rise that may be a neighbour's must last for fewestReadings, and for up to mostReadings while memory is being freed.
const (
	fewestReadings = 5
	mostReadings   = 12
)

// sharedLedger divides the growth of a counter of shared memory between a job and its neighbours.
// A segment that a process was seen to hold is that process's for as long as it exists. The rest may be the job's.
type sharedLedger struct {
	began   time.Time
	uid     int
	entries map[SegmentID]*ledgerEntry
	// earlierFiles has the size of the user's files in each tmpfs directory that had any before the job.
	earlierFiles map[string]int64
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
	// found is what it had been filled with before the job first held it, which anybody may have done.
	found int64
}

// ledgerReading is how the counter was divided at one moment.
type ledgerReading struct {
	// counter is the lower of its values before and after the neighbours were read, and drift the difference.
	counter, drift int64
	// explained is the sum of all entries, and theirs of the neighbours'.
	explained, theirs int64
	// awake says that a neighbour may have been at work, and freeing that its memory was seen on its way out.
	awake, freeing bool
}

func (r ledgerReading) rest() int64 { return r.counter - r.explained }

func (r ledgerReading) isSteady() bool { return !r.freeing && r.drift < leastMove }

// uncertainty is how far rest may be off.
func (r ledgerReading) uncertainty() int64 {
	if r.freeing {
		return r.counter + r.drift
	}
	return r.drift
}

func newSharedLedger(r *reader, root *process, scope Scope, began time.Time) sharedLedger {
	status, _ := r.readStatus(root) // a root that has gone fails the scan later
	l := sharedLedger{began: began, uid: status.UID, entries: map[SegmentID]*ledgerEntry{}}
	if !scope.withoutRoot {
		return l
	}
	l.earlierSysV = r.readSysV()
	l.earlierFiles = map[string]int64{}
	for _, dir := range []string{sharedDir, filepath.Clean(os.TempDir())} {
		top, _ := statFile(r.root + "/self/root" + dir)
		if !isDiskless(top.device) || r.mountedKind(root, top.device) != Tmpfs || dir != sharedDir && within(dir, sharedDir) {
			continue
		}
		if bytes, _ := l.usersFiles(r, dir); bytes >= leastMove {
			l.earlierFiles[dir] = bytes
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

// isSettledBy reports whether a scan's readings so far need no other to confirm them.
func (l *sharedLedger) isSettledBy(readings []ledgerReading) bool {
	now, earlier := readings[len(readings)-1], readings[:len(readings)-1]
	switch {
	case len(readings) == mostReadings:
		return true
	case l.accepted == nil:
		confirms := func(r ledgerReading) bool { return r.isSteady() && distance(r.rest(), now.rest()) < leastMove }
		return now.isSteady() && (!now.awake || distance(now.rest(), 0) < leastMove || slices.ContainsFunc(earlier, confirms))
	case now.rest()-l.floor < l.unexplained+leastMove:
		return true
	default:
		return !now.freeing && (len(readings) >= fewestReadings || !now.awake && !l.contended)
	}
}

// accept goes by the lowest of a scan's readings, or at the first scan by the one that settled it, else the steadiest.
func (l *sharedLedger) accept(readings []ledgerReading) {
	lowest := slices.MinFunc(readings, func(a, b ledgerReading) int { return cmp.Compare(a.rest()+a.drift, b.rest()+b.drift) })
	previous := l.accepted
	if previous == nil { // every later scan inherits this one's error
		lowest = readings[len(readings)-1]
		if !lowest.isSteady() {
			lowest = slices.MinFunc(readings, func(a, b ledgerReading) int { return cmp.Compare(a.uncertainty(), b.uncertainty()) })
		}
	}
	l.accepted = &lowest
	switch {
	case previous == nil:
		// A neighbour that grew while it was read explains more than the counter had.
		l.floor = min(max(lowest.rest(), 0), lowest.rest()+lowest.drift)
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
func (l *sharedLedger) attribute(r *reader, g *growth, ours map[SegmentID]*segmentUse, e *enclosure) {
	held, doubtful := int64(0), l.unexplained
	g.contested = map[SegmentID]bool{}
	for id, entry := range l.entries {
		contested := entry.theirs || e.crowded && entry.found >= max(leastMove, entry.bytes/2)
		switch {
		case !entry.ours:
		case entry.foreign && id.Kind.outlivesHolders():
			doubtful += max(0, entry.bytes-entry.first)
		case ours[id] != nil:
			g.contested[id] = contested
			held += entry.bytes
		case contested:
			doubtful += entry.bytes
		case id.Kind == Tmpfs:
			g.unheld.TmpfsFiles += entry.bytes
		default:
			g.unheld.OtherShared += entry.bytes
		}
	}
	g.attributed = g.unheld.Need()
	// Nothing can be the job's that the cgroup is not charged for.
	doubtful = max(0, min(doubtful, l.accepted.counter-held-g.attributed))
	if e.shared { // a cgroup of the job's own has such files in its charge
		doubtful = l.withReplaced(r, doubtful)
	}
	g.unheld.OtherShared += doubtful
	g.Shared, g.OthersShared = l.accepted.counter, l.accepted.theirs
}

func (l *sharedLedger) enter(segments map[SegmentID]*segmentUse, ours bool) {
	for id, use := range segments {
		if use.pooled { // in no counter of shared memory
			continue
		}
		entry := l.entries[id]
		if entry == nil {
			entry = &ledgerEntry{foreign: use.isForeign(l.began, l.uid)}
			if id.Kind.outlivesHolders() && (!use.writable || l.unexplained >= use.Resident/2) {
				entry.found = use.Resident
			}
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
		if exists && followed == mostFollowed {
			l.floor += entry.first
		}
		if !exists || followed == mostFollowed {
			delete(l.entries, id)
			continue
		}
		followed++
		entry.bytes = measured.Allocated - measured.Swapped
	}
}

// usersFiles returns the size of the user's files in a directory that are as they were before the job, and of the
// changed ones that are not counted in full as somebody's.
func (l *sharedLedger) usersFiles(r *reader, dir string) (unchanged, changed int64) {
	for file := range r.filesIn(dir, mostListed) {
		entry := l.entries[SegmentID{Kind: Tmpfs, Device: file.device, Inode: file.inode}]
		switch {
		case file.uid != l.uid:
		case !file.changed.After(l.began):
			unchanged += file.allocated
		case entry == nil || entry.foreign && !entry.theirs:
			changed += file.allocated
		}
	}
	return unchanged, changed
}

// withReplaced adds to the counter's growth the files that have taken the place of earlier ones.
// A job that writes over its last run's files leaves the counter as it was.
func (l *sharedLedger) withReplaced(r *reader, growth int64) int64 {
	var gone, written int64
	for dir, earlier := range l.earlierFiles {
		unchanged, changed := l.usersFiles(r, dir)
		gone += earlier - unchanged
		written += changed
	}
	return max(growth, min(written, growth+gone))
}
