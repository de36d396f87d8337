package leftovers

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

const (
	unknownUID = -1
	// maxRemembered bounds the segments, and the processes, that a tracker remembers.
	maxRemembered = 4096
	// maxPIDsPerSecond tells a pid that was given out just after another from one that is from before the pids wrapped.
	maxPIDsPerSecond = 10_000
)

// Node makes the trackers of one host, which share their readings of the cgroups. Its zero value is ready to use. One
// goroutine at a time may use a Node and its trackers.
type Node struct {
	dir     string // in place of /dev/shm, in tests
	parents map[string]*parentCgroup
}

// Tracker gathers the evidence of what one run of a job creates. It keeps nothing that must survive a restart of the
// recorder: a new tracker for a running job reads what it needs from the kernel again.
type Tracker struct {
	dir    string
	group  cgroup.Group
	parent *parentCgroup
	uid    int
	start  time.Time
	// stepDaemon is the pid of the job's first slurmstepd, or 0.
	stepDaemon int
	// earlier has what existed before the job, of the objects whose times can change.
	earlier map[objectID]bool
	held    map[objectID]holding
	// processes has the start of each process that a sample has shown, and the time of the last such sample.
	processes map[int]lifetime

	// left is the shared memory that the job's removed cgroups have left. If other cgroups went at the same time, left
	// is limited to the job's last charge, and leftWithOthers is what they all left.
	left, leftWithOthers int64
	// endedWithSibling says that one of those other cgroups may have been a job of the same user.
	endedWithSibling bool
}

// holding is what was known when the job held an object.
type holding struct {
	// alone says that the user had no process outside the job, at the first sample that showed the object.
	alone bool
	// shared says that another job has held it too.
	shared bool
}

type lifetime struct{ started, seen time.Time }

// Track starts to follow the job in a cgroup. start is when the recorder first saw the run.
func (n *Node) Track(job cgroup.Group, start time.Time) *Tracker {
	t := &Tracker{
		dir: cmp.Or(n.dir, sharedDir), group: job, parent: n.parent(job), uid: unknownUID, start: start,
		earlier: map[objectID]bool{}, held: map[objectID]holding{}, processes: map[int]lifetime{},
	}
	if pid, started := firstStepDaemon(job); pid != 0 && started.Before(start) {
		t.stepDaemon, t.start = pid, started
	}
	t.noteEarlier()
	t.parent.measureIfDue()
	t.parent.trackers[job.Dir] = t
	t.parent.children[job.Dir] += 0 // the job may end before the next measurement
	return t
}

func (n *Node) parent(job cgroup.Group) *parentCgroup {
	group := parentOf(job)
	if n.parents == nil {
		n.parents = map[string]*parentCgroup{}
	}
	if n.parents[group.Dir] == nil {
		n.parents[group.Dir] = &parentCgroup{Group: group, trackers: map[string]*Tracker{}}
	}
	return n.parents[group.Dir]
}

// Poll reads the cgroups' counters if that is due. The recorder calls it each time it looks for jobs.
func (n *Node) Poll() {
	for _, parent := range n.parents {
		if len(parent.trackers) > 0 {
			parent.measureIfDue()
		}
	}
}

// noteEarlier remembers the objects from before the job that a later change would make look new.
func (t *Tracker) noteEarlier() {
	for _, segment := range listSysV() {
		if !t.couldHaveCreated(segment) {
			t.earlier[segment.id] = true
		}
	}
	dir, err := os.Open(t.dir)
	if err != nil {
		return
	}
	defer dir.Close()
	if top, _ := statAt(dir, ""); !top.hasBirthTime {
		for _, file := range listFiles(t.dir, unknownUID, time.Time{}) {
			t.earlier[file.id] = true
		}
	}
}

// couldHaveCreated reports whether a System V segment is no older than the job. Its time is in whole seconds, so within
// the job's first second the order of the pids decides.
func (t *Tracker) couldHaveCreated(segment object) bool {
	if segment.Created.Equal(t.start.Truncate(time.Second)) {
		return t.stepDaemon != 0 && segment.creator > t.stepDaemon && segment.creator < t.stepDaemon+maxPIDsPerSecond
	}
	return segment.Created.After(t.start)
}

// AddSample takes note of the processes and segments in a sample of the job.
func (t *Tracker) AddSample(job accounting.Job) {
	if job.UID != 0 { // a job that has only Slurm's daemons so far may seem to be root's
		t.uid = job.UID
	}
	now := time.Now()
	if len(t.processes) > maxRemembered {
		clear(t.processes)
	}
	for _, process := range job.Processes {
		t.processes[process.PID] = lifetime{startTime(process.Started), now}
	}
	var alone *bool
	for _, segment := range job.Segments {
		id, canBeLeft := idOf(segment.Kind, segment.Device, segment.Inode)
		known, seen := t.held[id]
		if !canBeLeft || !seen && len(t.held) >= maxRemembered {
			continue
		}
		if !seen {
			if alone == nil {
				alone = new(!hasProcessOutside(job.UID, t.group))
			}
			known.alone = *alone
		}
		known.shared = known.shared || segment.SharedWithCount > 0
		t.held[id] = known
		t.markShared(id)
	}
}

// markShared notes in each tracker that has seen an object held that another has too. Jobs may be sampled one by one.
func (t *Tracker) markShared(id objectID) {
	for _, other := range t.parent.trackers {
		if _, held := other.held[id]; held && other != t {
			other.held[id], t.held[id] = holding{shared: true}, holding{shared: true}
		}
	}
}

// Finish returns what the ended job of user uid has left, largest first, and ends the tracking.
func (t *Tracker) Finish(uid int) []record.Leftover {
	t.uid = uid
	defer delete(t.parent.trackers, t.group.Dir)
	candidates := t.candidates()
	if len(candidates) == 0 {
		delete(t.parent.children, t.group.Dir) // its end must not cast doubt on what another job has left
		return nil
	}
	t.parent.measure()
	remaining := t.parent.children[t.group.Dir] // the cgroup may outlast the job's processes
	t.left += remaining
	t.leftWithOthers += remaining

	tied := t.tiedByProcesses(candidates)
	if !t.endedWithSibling {
		groups := groupByDirectory(candidates, !hasProcessOutside(uid, t.group))
		maps.Copy(tied, explain(groups, t.leftWithOthers))
		maps.Copy(tied, explain(groups, t.left))
	}
	var leftovers []record.Leftover
	for _, candidate := range candidates {
		if tied[candidate.id] && !t.heldByOtherJob(candidate.id) {
			leftovers = append(leftovers, candidate.Leftover)
		}
	}
	slices.SortFunc(leftovers, func(a, b record.Leftover) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Path, b.Path))
	})
	return leftovers
}

// candidates returns what the job's user has created since the job began. A file appears once for each of its names.
func (t *Tracker) candidates() []object {
	found := listFiles(t.dir, t.uid, t.start)
	for _, segment := range listSysV() {
		if segment.uid == t.uid && t.couldHaveCreated(segment) {
			found = append(found, segment)
		}
	}
	return slices.DeleteFunc(found, func(o object) bool { return t.earlier[o.id] })
}

func (t *Tracker) heldByOtherJob(id objectID) bool {
	for _, other := range t.parent.trackers {
		if _, held := other.held[id]; held && other != t {
			return true
		}
	}
	return t.held[id].shared
}

// tiedByProcesses returns the segments that a process of the job created, and the objects that the job held, if its
// charge agrees. Holding alone proves nothing, since a job may read what a login shell wrote for it.
func (t *Tracker) tiedByProcesses(candidates []object) map[objectID]bool {
	tied, held := map[objectID]bool{}, sizes{}
	for _, candidate := range candidates {
		// The segment must be from a time when the pid was the job's. Its own time is rounded down to a second.
		creator, seen := t.processes[candidate.creator]
		if seen && candidate.SysVID != nil && !candidate.Created.Before(creator.started.Truncate(time.Second)) &&
			!candidate.Created.After(creator.seen) {
			tied[candidate.id] = true
		}
		if known, seen := t.held[candidate.id]; seen && !known.shared {
			held[candidate.id] = candidate.Bytes
		}
	}
	for id, bytes := range held {
		isWholeCharge := matches(held.sum(), t.left) && bytes > 2*tolerance
		isOnlyWriter := t.held[id].alone && held.sum() <= t.left+tolerance
		tied[id] = tied[id] || isWholeCharge || isOnlyWriter
	}
	return tied
}
