package accounting

import "time"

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
	// previous is nil before the first scan.
	previous *ledgerState
}

type ledgerEntry struct {
	name string
	// first is the size at which a segment from before the job was first seen.
	first, bytes int64
	foreign      bool
	// ours and theirs say that the job, or a neighbour, has held it at some time.
	ours, theirs bool
}

// ledgerState is how one scan found the counter divided.
type ledgerState struct{ counter, explained, theirs, unexplained, accepted int64 }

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

// update takes the segments that the job and its neighbours hold, and the counter from before and after they
// were read. It gives g the shared memory that the job has, or may have, beyond what it holds.
func (l *sharedLedger) update(r *reader, g *growth, ours, theirs map[SegmentID]*segmentUse, before, after int64) {
	l.enter(theirs, false)
	l.enter(ours, true)
	l.followUnheld(r, func(id SegmentID) bool { return ours[id] != nil || theirs[id] != nil })

	now := ledgerState{counter: min(before, after)}
	var held, doubtful int64
	g.contested = map[SegmentID]bool{}
	for id, entry := range l.entries {
		now.explained += entry.bytes
		if entry.theirs {
			now.theirs += entry.bytes
		}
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
	doubtful += l.unexplained(now, before, after)
	// Nothing can be the job's that the cgroup is not charged for.
	g.unheld.OtherShared += max(0, min(doubtful, now.counter-held-g.attributed), l.rewritten())
	g.Shared = now.counter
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

// unexplained returns the growth of the counter that no entry accounts for.
func (l *sharedLedger) unexplained(now ledgerState, before, after int64) int64 {
	previous := l.previous
	l.previous = &now
	if previous == nil {
		l.floor = max(before, after) - now.explained
		return 0
	}
	// Older memory that is freed must not hide as much of the job's. Only a state that lasts is proof of that.
	lasts := distance(before, after) < leastMove && distance(now.counter, previous.counter) < leastMove &&
		distance(now.explained, previous.explained) < leastMove
	if lasts {
		l.floor = min(l.floor, now.counter-now.explained)
	}
	now.unexplained = max(0, now.counter-now.explained-l.floor)
	now.accepted = now.unexplained
	l.contended = l.contended || distance(now.theirs, previous.theirs) >= leastMove
	// A neighbour's segment is in the counter, and held by nobody, while the kernel frees it.
	switch {
	case before-after >= leastMove, previous.theirs-now.theirs >= leastMove:
		now.unexplained = min(now.unexplained, previous.unexplained)
		now.accepted = min(now.accepted, previous.accepted)
	case l.contended:
		now.accepted = min(now.accepted, previous.unexplained)
	}
	return now.accepted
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
