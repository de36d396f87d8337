package leftovers

import (
	"maps"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/procfile"
)

const (
	unknownUID = -1
	// maxHeld bounds the objects that a tracker remembers, and maxExited the processes that have exited.
	maxHeld   = 1024
	maxExited = 256
)

// Tracker gathers the evidence of what one run of a job creates. It keeps nothing that must survive a restart of the
// recorder: a new tracker for a running job reads what it needs from the kernel again.
//
// A sibling is another job on the host that may belong to the same user, and whose run overlaps this one.
type Tracker struct {
	node   *Node
	group  cgroup.Group
	parent *parentCgroup
	uid    int
	start  time.Time
	// held has the objects that a sample has shown. The value says whether another job has held the object too.
	held      map[objectID]bool
	processes map[int]lifetime
	// unnamed is the shared memory in the last sample that ends with its holders, such as memfds.
	unnamed int64

	// left is the shared memory that the job's removed cgroups have left. If other cgroups went at the same time, left
	// is limited to the job's last charge, and leftWithOthers is what they all left.
	left, leftWithOthers int64
	// endedWithSibling says that one of those other cgroups may have been a sibling's.
	endedWithSibling bool
	// unwatchedSince is the last measurement before the job's end, if the pause after it was long.
	unwatchedSince time.Time
	// finished describes the siblings that have finished.
	finished siblings
}

// lifetime has the start of a process and the time of the last sample that showed it, in whole seconds since the epoch.
// That is the precision of a System V segment's time.
type lifetime struct{ started, seen int64 }

// siblings describes some siblings together.
type siblings struct {
	// since is the earliest start among them. It is zero if there are none.
	since time.Time
	// charge is their shared memory that may be in /dev/shm or System V, and that is not yet tied to one of them.
	charge int64
}

func (s *siblings) add(start time.Time, charge int64) {
	if s.since.IsZero() || start.Before(s.since) {
		s.since = start
	}
	s.charge += max(charge, 0)
}

// mayBeSibling reports whether another job may have the same user. other is nil for a cgroup that no tracker follows.
func (t *Tracker) mayBeSibling(other *Tracker) bool {
	return other != t && (other == nil || other.uid == unknownUID || t.uid == unknownUID || other.uid == t.uid)
}

// AddSample takes note of the processes and segments in a sample of the job.
func (t *Tracker) AddSample(job accounting.Job) {
	if job.UID != 0 { // a job that has only Slurm's daemons so far may seem to be root's
		t.uid = job.UID
	}
	if len(t.processes) > len(job.Processes)+maxExited {
		t.keepOnlyCreators()
	}
	now := time.Now().Unix()
	for _, process := range job.Processes {
		t.processes[process.PID] = lifetime{procfile.StartTime(process.Started).Unix(), now}
	}
	t.unnamed = 0
	for _, segment := range job.Segments {
		id, canBeLeft := idOf(segment)
		if canBeLeft {
			t.noteHeld(id)
		} else if !segment.Foreign && segment.Kind != accounting.Hugetlb {
			t.unnamed += segment.Resident
		}
	}
}

// keepOnlyCreators forgets the processes that have not created a System V segment.
func (t *Tracker) keepOnlyCreators() {
	creators := map[int]bool{}
	for _, segment := range t.node.listSegments() {
		creators[segment.creator] = true
	}
	maps.DeleteFunc(t.processes, func(pid int, _ lifetime) bool { return !creators[pid] })
}

// noteHeld records that the job holds an object, and marks the object in every tracker that has seen it held.
func (t *Tracker) noteHeld(id objectID) {
	if _, known := t.held[id]; known || len(t.held) >= maxHeld {
		return
	}
	t.held[id] = false
	for _, other := range t.node.trackers {
		if _, held := other.held[id]; held && other != t {
			other.held[id], t.held[id] = true, true
		}
	}
}

// created reports whether one of the job's processes created a System V segment, at a time when the pid was the job's.
func (t *Tracker) created(o object) bool {
	creator, seen := t.processes[o.creator]
	return seen && o.SysVID != nil && creator.started <= o.Created.Unix() && o.Created.Unix() <= creator.seen
}

// Finish returns what the ended job of user uid has left, largest first, and ends the tracking. uid is negative if
// the user is unknown, and then nothing is tied to the job.
func (t *Tracker) Finish(uid int) []record.Leftover {
	t.uid = max(uid, unknownUID)
	var tied []object
	var untied int64
	if candidates := t.objectsSince(t.start); len(candidates) > 0 || t.uid == unknownUID {
		tied = t.gather(candidates).tie()
		untied = t.leftWithOthers - sizesOf(tied).sum()
	}
	if len(tied) == 0 && untied <= 0 {
		delete(t.parent.children, t.group.Dir) // its end must not cast doubt on what another job has left
	}
	t.parent.remember(tied)
	maps.DeleteFunc(t.node.trackers, func(_ string, other *Tracker) bool { return other == t })
	for _, other := range t.node.trackers {
		switch {
		case !t.mayBeSibling(other):
		case other.endedWithSibling: // leftWithOthers may include the other job's own
			other.finished.add(t.start, min(untied, t.left-sizesOf(tied).sum()))
		default:
			other.finished.add(t.start, untied)
		}
	}

	slices.SortFunc(tied, largestFirst)
	var leftovers []record.Leftover
	for _, o := range tied {
		if utf8.ValidString(o.Path) { // JSON would change any other name
			leftovers = append(leftovers, o.Leftover)
		}
	}
	return leftovers
}

// objectsSince returns what the job's user has created since a given time, and what no earlier job has left. A file
// appears once for each of its names.
func (t *Tracker) objectsSince(since time.Time) []object {
	found := listFiles(t.node.dir, t.uid, since)
	for _, segment := range t.node.listSegments() {
		if segment.uid == t.uid && segment.Created.Unix() >= since.Unix() {
			found = append(found, segment)
		}
	}
	earlier := sizes{}
	for _, parent := range t.node.parents {
		maps.Copy(earlier, sizesOf(parent.tied))
	}
	return slices.DeleteFunc(found, earlier.has)
}

// gather takes a last measurement, and returns all that is known of the objects from the time of the run.
func (t *Tracker) gather(candidates []object) evidence {
	for _, parent := range t.node.parents {
		parent.measure()
	}
	remaining := t.parent.children[t.group.Dir] // the cgroup may outlast the job's processes
	t.left += remaining
	t.leftWithOthers += remaining
	others := t.siblings()
	e := evidence{
		left: t.left, leftWithOthers: t.leftWithOthers, endedWithSibling: t.endedWithSibling, siblingsCharge: others.charge,
		alone: others.since.IsZero() && !hasProcessOutside(t.uid, t.group),
	}
	if others.charge > tolerance {
		e.ofSiblingsTime = t.objectsSince(others.since)
	}
	number := strings.TrimPrefix(path.Base(t.group.Path), "job_")
	for _, o := range candidates {
		if !t.isAnotherJobs(o) {
			_, held := t.held[o.id]
			unwatched := !t.unwatchedSince.IsZero() && o.Created.Unix() >= t.unwatchedSince.Unix()-1
			e.candidates = append(e.candidates, candidate{o, t.created(o), held, hasJobNumber(o.Path, number), unwatched})
		}
	}
	return e
}

// siblings describes all siblings, finished or not.
func (t *Tracker) siblings() siblings {
	all := t.finished
	for _, other := range t.node.trackers {
		if t.mayBeSibling(other) {
			all.add(other.start, other.left+max(other.parent.children[other.group.Dir]-other.unnamed, 0))
		}
	}
	for _, parent := range t.node.parents {
		for dir, charge := range parent.children {
			if t.node.trackers[dir] == nil && charge > tolerance {
				all.add(t.start, charge)
			}
		}
	}
	return all
}

// isAnotherJobs reports whether another job has held an object, or created it.
func (t *Tracker) isAnotherJobs(o object) bool {
	for _, other := range t.node.trackers {
		if _, held := other.held[o.id]; other != t && (held || other.created(o)) {
			return true
		}
	}
	return t.held[o.id]
}
