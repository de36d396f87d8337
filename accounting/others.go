package accounting

import (
	"maps"
	"slices"
	"time"
)

const (
	// Up to maxPolledOthers other processes are read at every scan, and can be polled between scans.
	maxPolledOthers = 16
	// othersLifetime is how long a reading of the other processes stays valid while no counter changes.
	othersLifetime = 10 * time.Second
)

// otherProcesses is what is known of the processes that share a tree's enclosing cgroup but are outside the tree. The
// API calls them [Enclosing.Neighbours].
type otherProcesses struct {
	// The latest reading was taken at readAt, with these counters.
	readAt   time.Time
	counters counters
	segments map[SegmentID]*segmentUse
	// anonymous has the anonymous RSS of each process, by pid, and mapped is the highest shared RSS among them. Both
	// are empty if the processes are more than maxPolledOthers. pageTables and sockets are sums over all of them.
	anonymous                   map[int]int64
	mapped, pageTables, sockets int64
	// awake says that one of the processes may have been allocating or freeing memory while it was read.
	awake bool

	// beyondMapped is by how much their shared memory exceeded mapped at the latest scan. It is nil before the first.
	beyondMapped *int64
	// contended and busy are as in Enclosing.
	contended, busy bool
}

// areStale reports whether the processes must be read again. They are not read at every scan, because a login node can
// have very many.
func (o *otherProcesses) areStale(now counters) bool {
	return time.Since(o.readAt) > othersLifetime || distance(now.Shared, o.counters.Shared) >= noiseThreshold ||
		now.Version != 0 && distance(now.buffersAndKernel(), o.counters.buffersAndKernel()) >= noiseThreshold
}

// read reads the processes, and reports whether one of them was in the middle of unmapping shared memory.
func (o *otherProcesses) read(s *scan, pids []int, now counters) (unmapping bool) {
	processes := s.readOthers(pids)
	o.notePrivate(processes, len(pids) <= maxPolledOthers)
	o.readAt, o.counters = time.Now(), now
	o.pageTables = 0
	o.awake = slices.ContainsFunc(processes, func(p *process) bool { return !p.before.Asleep })
	var theirs Sample
	// For another user's process only the shared RSS can be read. Processes of one user tend to map the same segments,
	// so the highest shared RSS of each user stands in for one segment.
	unread := map[int]int64{}
	for _, p := range processes {
		theirs.Processes = append(theirs.Processes, p.ProcessSample)
		o.pageTables += p.before.PageTables
		unlisted := p.before.Shmem
		for _, holding := range p.Holdings {
			unlisted -= holding.RSS
		}
		if p.Unreadable != "" {
			unread[p.UID] = max(unread[p.UID], p.before.Shmem)
		} else if unlisted >= noiseThreshold {
			unmapping = true
		}
	}
	theirs.Sizes = s.segmentSizes()
	o.segments = gatherSegments(&theirs, nil)
	for uid, bytes := range unread {
		o.segments[SegmentID{Kind: Anonymous, Inode: uint64(uid)}] = &segmentUse{Segment: Segment{Resident: bytes}}
	}
	o.sockets = socketBytes(theirs.members(), s.readSockets(processes))
	return unmapping
}

// notePrivate records each process's anonymous RSS, and sets o.busy if polling cannot follow their private memory.
func (o *otherProcesses) notePrivate(processes []*process, few bool) {
	earlier := o.anonymous
	o.anonymous, o.mapped = map[int]int64{}, 0
	if !few {
		o.busy = true
		return
	}
	var cameOrWent int64
	for _, p := range processes {
		if _, known := earlier[p.PID]; !known && earlier != nil {
			cameOrWent += p.before.Anonymous
		}
		delete(earlier, p.PID)
		o.anonymous[p.PID] = p.before.Anonymous
		o.mapped = max(o.mapped, p.before.Shmem)
	}
	for _, bytes := range earlier {
		cameOrWent += bytes
	}
	o.busy = o.busy || cameOrWent > Tolerance(0)/2
}

// noteShared sets o.contended if polling cannot follow the processes' shared memory. held is their shared memory at
// this scan. freed is how much of the counter belonged to no process at the scan's first reading and then vanished.
func (o *otherProcesses) noteShared(held, freed int64) {
	beyondMapped := held - o.mapped
	o.contended = o.contended || freed > Tolerance(0) || o.beyondMapped != nil && distance(beyondMapped, *o.beyondMapped) > Tolerance(0)/2
	o.beyondMapped = &beyondMapped
}

func (o *otherProcesses) describe(path string) Enclosing {
	pids := slices.Collect(maps.Keys(o.anonymous))
	return Enclosing{Path: path, Neighbours: pids, Mapped: o.mapped, Contended: o.contended, Busy: o.busy}
}

// readOthers reads the segments, sockets and page tables of the other processes in the cgroup.
func (s *scan) readOthers(pids []int) []*process {
	for _, r := range s.readers { // the cached sizes may be out of date
		r.sizes, r.sysv = map[SegmentID]SegmentSize{}, nil
	}
	processes := make([]*process, len(pids))
	for i, pid := range pids {
		processes[i] = newProcess(pid)
	}
	s.forEach(processes, func(r *reader, p *process) {
		r.readIdentity(p)
		var err error
		p.before, err = r.readStatus(p)
		p.UID = p.before.UID
		p.gone = err != nil
		// Only smaps tells the size of a segment that has no descriptor, but it costs a walk of the page tables.
		name := "maps"
		if p.before.Shmem > 0 {
			name = "smaps"
		}
		p.noteFailure(r.readEachMapping(p, name))
		if p.Unreadable == "" {
			p.noteFailure(r.readDescriptors(p))
		}
	})
	return slices.DeleteFunc(processes, func(p *process) bool { return p.gone })
}
