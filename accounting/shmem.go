package accounting

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// maxFollowed bounds the closed segments that a scan looks up by name. maxListed bounds the names that a scan lists in
// one directory. Segments beyond these bounds show only in the kernel's counter.
const (
	maxFollowed = 512
	maxListed   = 20_000
)

// A change that another process may have caused counts once it has lasted for minReadings. While memory is being freed, a
// scan takes up to maxReadings.
const (
	minReadings = 5
	maxReadings = 12
)

// shmemTracker divides the growth of the shmem counter, of a cgroup or of the node, between a job and the other
// processes that the counter covers.
//
// Once a process has been seen to hold a segment, the segment is an entry, and counts as that process's for as long as
// it exists. The counter is then the sum of the entries, the baseline and the unexplained growth. The unexplained
// growth may be the job's, such as files that the job wrote and closed between two scans.
type shmemTracker struct {
	began   time.Time
	uid     int
	entries map[SegmentID]*shmemEntry
	// earlierFiles has, by tmpfs directory, the total size of the user's files from before the job.
	earlierFiles map[string]int64
	// earlierSysV has the System V segments that existed before the job, by id. Their creation times are whole seconds,
	// which is too coarse to tell whether they are older than the job.
	earlierSysV map[uint64]sysvRow

	// baseline is the part of the counter that no entry explains and that is older than the job.
	baseline int64
	// contended says that the shared memory of the other processes has been seen to change.
	contended bool
	// accepted is the reading that the latest scan used. It is nil before the first scan.
	accepted *shmemReading
	// unexplained is the growth of the counter that no entry accounts for. uncertainty is how much larger it may be.
	unexplained, uncertainty int64
}

// shmemEntry is a segment that the job or another process has been seen to hold.
type shmemEntry struct {
	name string
	// initial is the size at which a segment from before the job was first seen. bytes is the segment's size now.
	initial, bytes int64
	// previous is the segment's size at the update before the latest, or 0 if it had no entry then.
	previous int64
	foreign  bool
	// heldByJob and heldByOthers say that the job, or another process, has held the segment at some time.
	heldByJob, heldByOthers bool
	// prefilled is what the segment contained before it was first seen held. Any process may have written that.
	prefilled int64
}

// shmemReading is how the counter was divided at one moment.
type shmemReading struct {
	// The counter is read before and after the other processes. counter is the lower of the two values, and drift is
	// their difference.
	counter, drift int64
	// explained is the sum of all entries, and others is the sum of those that other processes have held.
	explained, others int64
	// maxRemainder is an upper bound on the part of the counter that no entry explains.
	maxRemainder int64
	// awake says that another process may have been running. freeing says that another process's memory was being
	// freed.
	awake, freeing bool
}

// remainder returns the part of the counter that no entry explains. It is too low if another process's segment grew
// while it was read, and drift does not show that if the segment was then freed.
func (r shmemReading) remainder() int64 { return r.counter - r.explained }

// isTight reports whether remainder agrees with its upper bound, as it does while no segment changes.
func (r shmemReading) isTight() bool { return r.maxRemainder-r.remainder() < noiseThreshold }

func (r shmemReading) isSteady() bool { return !r.freeing && r.drift < noiseThreshold }

// newShmemTracker starts to track a job that began at the given time. A supervisor calls it before the job starts, so
// it can then note which files and System V segments already exist.
func newShmemTracker(r *reader, root *process, scope Scope, began time.Time) shmemTracker {
	status, _ := r.readStatus(root) // a root that has gone fails the scan later
	t := shmemTracker{began: began, uid: status.UID, entries: map[SegmentID]*shmemEntry{}}
	if !scope.withoutRoot {
		return t
	}
	t.earlierSysV = r.readSysV()
	t.earlierFiles = map[string]int64{}
	for _, dir := range []string{sharedDir, filepath.Clean(os.TempDir())} {
		top, _ := statFile(r.root + "/self/root" + dir)
		if !isDiskless(top.device) || r.mountedKind(root, top.device) != Tmpfs || dir != sharedDir && within(dir, sharedDir) {
			continue
		}
		if bytes, _ := t.usersFiles(r, dir); bytes >= noiseThreshold {
			t.earlierFiles[dir] = bytes
		}
	}
	return t
}

// backdate makes the System V segments that existed before the job look older than the job.
func (t *shmemTracker) backdate(sizes map[SegmentID]SegmentSize) {
	for id, measured := range sizes {
		if _, earlier := t.earlierSysV[id.Inode]; earlier && id.Kind == SysV {
			measured.created = t.began.Add(-time.Second)
			sizes[id] = measured
		}
	}
}

// update brings the entries up to date with the segments that the job and the other processes hold.
func (t *shmemTracker) update(r *reader, ours, theirs map[SegmentID]*segmentUse) {
	for _, entry := range t.entries {
		entry.previous = entry.bytes
	}
	t.record(theirs, false)
	t.record(ours, true)
	t.followUnheld(r, ours, theirs)
}

// divide returns the reading of the latest update. before and after are the counter's values before and after the other
// processes were read for that update. awake says that one of them may have been running.
//
// The counter and the processes cannot be read at one moment. But before was read between two updates, so it surely
// includes what another process's segment held at both of them. Only that much is subtracted for maxRemainder.
func (t *shmemTracker) divide(before, after int64, awake bool) shmemReading {
	now := shmemReading{counter: min(before, after), drift: distance(before, after), awake: awake}
	var grown int64
	for _, entry := range t.entries {
		now.explained += entry.bytes
		if entry.heldByOthers {
			now.others += entry.bytes
		}
		if !entry.heldByJob {
			grown += max(0, entry.bytes-entry.previous)
		}
	}
	now.maxRemainder = before - now.explained
	if awake || now.drift >= noiseThreshold { // otherwise the segments had already grown when before was read
		now.maxRemainder += grown
	}
	t.contended = t.contended || t.accepted != nil && distance(now.others, t.accepted.others) >= noiseThreshold
	return now
}

// growthIn returns the most unexplained growth that a reading allows.
func (t *shmemTracker) growthIn(r shmemReading) int64 { return max(0, r.maxRemainder-t.baseline) }

// isSettledBy reports whether the readings that a scan has taken so far are enough, or another must confirm them.
func (t *shmemTracker) isSettledBy(readings []shmemReading) bool {
	now, earlier := readings[len(readings)-1], readings[:len(readings)-1]
	switch {
	case len(readings) == maxReadings:
		return true
	case t.accepted == nil: // the first scan sets the baseline, and needs a steady reading
		confirms := func(r shmemReading) bool {
			return r.isSteady() && distance(r.remainder(), now.remainder()) < noiseThreshold
		}
		return now.isSteady() && (!now.awake || distance(now.remainder(), 0) < noiseThreshold || slices.ContainsFunc(earlier, confirms))
	// A fall needs confirming as a rise does, because another process's memory may hide a part of it.
	case t.growthIn(now) < noiseThreshold || distance(t.growthIn(now), t.unexplained) < noiseThreshold:
		return true
	default:
		return !now.freeing && (len(readings) >= minReadings || !now.awake && !t.contended)
	}
}

// accept chooses the lowest of a scan's readings, and updates the baseline and the unexplained growth from it.
func (t *shmemTracker) accept(readings []shmemReading) {
	lowest := slices.MinFunc(readings, func(a, b shmemReading) int { return cmp.Compare(a.maxRemainder, b.maxRemainder) })
	previous := t.accepted
	t.accepted = &lowest
	if previous == nil {
		t.baseline = firstBaseline(readings, lowest.maxRemainder)
		return
	}
	// When memory from before the job is freed, the baseline must fall, or it would hide as much of the job's growth. A
	// lower remainder is trusted only if nothing has moved since the previous scan.
	if lowest.drift+distance(lowest.counter, previous.counter)+distance(lowest.explained, previous.explained) < noiseThreshold {
		t.baseline = min(t.baseline, lowest.maxRemainder)
	}
	unexplained := t.growthIn(lowest)
	if slices.ContainsFunc(readings, func(r shmemReading) bool { return !r.freeing }) {
		t.unexplained = unexplained
	} else { // every reading may include memory that is being freed, so a rise is not accepted
		t.unexplained = min(unexplained, t.unexplained)
	}
	t.uncertainty = unexplained - t.unexplained
}

// firstBaseline returns the baseline from the readings of the first scan. bound is their lowest maxRemainder.
//
// The bound is the baseline if two tight readings have found it, since memory that is being freed does not stay at one
// size. Otherwise the lowest remainder is safer, because a baseline that is too high would hide the job's growth in every
// later scan. The baseline is negative only if the bound is too, as when a segment is charged to another cgroup.
func firstBaseline(readings []shmemReading, bound int64) int64 {
	lowest, atBound := bound, 0
	for _, r := range readings {
		lowest = min(lowest, max(r.remainder(), 0))
		if r.isTight() && r.maxRemainder-bound < noiseThreshold {
			atBound++
		}
	}
	if atBound >= 2 {
		return bound
	}
	return lowest
}

// attribute adds to g the job's shared memory outside the segments that the job holds now. A closed segment that only
// the job has held is attributed to it. The unexplained growth, and closed segments that another process may have
// filled, count towards the need but are not attributed.
func (t *shmemTracker) attribute(r *reader, g *growth, ours map[SegmentID]*segmentUse, e *enclosingCgroup) {
	var held int64
	uncertain := t.unexplained
	g.contested = map[SegmentID]bool{}
	for id, entry := range t.entries {
		contested := entry.heldByOthers || e.hasOtherAllocators && entry.prefilled >= max(noiseThreshold, entry.bytes/2)
		switch {
		case !entry.heldByJob:
		case entry.foreign && id.Kind.outlivesHolders():
			uncertain += max(0, entry.bytes-entry.initial)
		case ours[id] != nil:
			g.contested[id] = contested
			held += entry.bytes
		case contested:
			uncertain += entry.bytes
		case id.Kind == Tmpfs:
			g.unheld.TmpfsFiles += entry.bytes
		default:
			g.unheld.OtherShared += entry.bytes
		}
	}
	g.attributed = g.unheld.Need()
	// The job cannot have more shared memory than the cgroup is charged for.
	uncertain = max(0, min(uncertain, t.accepted.counter-held-g.attributed))
	if e.hasOtherJobs { // otherwise the cgroup is the job's own, and its charge includes such files
		uncertain = t.withReplaced(r, uncertain)
	}
	g.unheld.OtherShared += uncertain
	g.Shared, g.OthersShared = t.accepted.counter, t.accepted.others
}

// record creates or updates the entries of segments that the job holds, if ours is true, or that other processes hold.
func (t *shmemTracker) record(segments map[SegmentID]*segmentUse, ours bool) {
	for id, use := range segments {
		if use.hugetlb { // hugetlb pages are not in the shmem counter
			continue
		}
		entry := t.entries[id]
		if entry == nil {
			entry = &shmemEntry{foreign: use.isForeign(t.began, t.uid)}
			if id.Kind.outlivesHolders() && (!use.writable || t.unexplained >= use.Resident/2) {
				entry.prefilled = use.Resident
			}
			t.entries[id] = entry
			if use.predates(t.began) {
				entry.initial = use.Resident
				t.baseline -= entry.initial // the segment was in the baseline, and now has an entry
			}
		}
		entry.name, entry.bytes = use.Name, use.Resident
		entry.heldByJob = entry.heldByJob || ours
		entry.heldByOthers = entry.heldByOthers || !ours
	}
}

// followUnheld measures by name the entries that no process holds any more. It drops the entries that have been freed,
// and those beyond maxFollowed.
func (t *shmemTracker) followUnheld(r *reader, ours, theirs map[SegmentID]*segmentUse) {
	followed := 0
	for id, entry := range t.entries {
		if ours[id] != nil || theirs[id] != nil {
			continue
		}
		measured, exists := r.lookUp(id, entry.name)
		if exists && followed == maxFollowed {
			t.baseline += entry.initial
		}
		if !exists || followed == maxFollowed {
			delete(t.entries, id)
			continue
		}
		followed++
		entry.bytes = measured.Allocated - measured.Swapped
	}
}

// usersFiles returns two total sizes of the user's files in a directory. unchanged is the files that have not changed
// since the job began. changed is the other files, except those that an entry already counts in full.
func (t *shmemTracker) usersFiles(r *reader, dir string) (unchanged, changed int64) {
	for file := range r.filesIn(dir, maxListed) {
		entry := t.entries[SegmentID{Kind: Tmpfs, Device: file.device, Inode: file.inode}]
		switch {
		case file.uid != t.uid:
		case !file.changed.After(t.began):
			unchanged += file.allocated
		case entry == nil || entry.foreign && !entry.heldByOthers:
			changed += file.allocated
		}
	}
	return unchanged, changed
}

// withReplaced returns growth plus the size of the files that have replaced files from before the job. A job that
// overwrites the files of its last run needs that memory, although the counter does not grow.
func (t *shmemTracker) withReplaced(r *reader, growth int64) int64 {
	var gone, written int64
	for dir, earlier := range t.earlierFiles {
		unchanged, changed := t.usersFiles(r, dir)
		gone += earlier - unchanged
		written += changed
	}
	return max(growth, min(written, growth+gone))
}
