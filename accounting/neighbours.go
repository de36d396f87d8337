package accounting

import (
	"maps"
	"slices"
	"time"
)

const (
	// fewNeighbours are read at every scan, and can be polled between scans.
	fewNeighbours = 16
	// neighboursLife is how long a reading of more than that serves while no counter moves.
	neighboursLife = 10 * time.Second
)

// neighbours is what is known of the other processes in a tree's cgroup.
type neighbours struct {
	// The latest reading was taken at readAt, with these counters.
	readAt   time.Time
	counters counters
	segments map[SegmentID]*segmentUse
	// anonymous has the anonymous RSS of each, unless they are more than a few. Mapped is then 0 too.
	anonymous                   map[int]int64
	mapped, pageTables, sockets int64
	// awake says that one of them may have been allocating or freeing memory while it was read.
	awake bool

	// unfollowed is their shared memory beyond mapped at the latest scan, and nil before the first.
	unfollowed *int64
	// contended and busy are as in Enclosing.
	contended, busy bool
}

// areStale reports whether the neighbours must be read again. On a login node they are many.
func (n *neighbours) areStale(now counters) bool {
	return time.Since(n.readAt) > neighboursLife || distance(now.Shared, n.counters.Shared) >= leastMove ||
		now.Version != 0 && distance(now.buffersAndKernel(), n.counters.buffersAndKernel()) >= leastMove
}

// read reports whether one of them was caught while it unmapped shared memory.
func (n *neighbours) read(s *scan, pids []int, now counters) (unmapping bool) {
	processes := s.readNeighbours(pids)
	n.notePrivate(processes, len(pids) <= fewNeighbours)
	n.readAt, n.counters, n.pageTables = time.Now(), now, 0
	n.awake = slices.ContainsFunc(processes, func(p *process) bool { return !p.before.Asleep })
	var theirs Sample
	// Of another user's process only the RSS shows. Processes of one user tend to map the same segments.
	unread := map[int]int64{}
	for _, p := range processes {
		theirs.Processes = append(theirs.Processes, p.ProcessSample)
		n.pageTables += p.before.PageTables
		unlisted := p.before.Shmem
		for _, holding := range p.Holdings {
			unlisted -= holding.RSS
		}
		if p.Unreadable != "" {
			unread[p.UID] = max(unread[p.UID], p.before.Shmem)
		} else if unlisted >= leastMove {
			unmapping = true
		}
	}
	theirs.Sizes = s.segmentSizes()
	n.segments = gatherSegments(&theirs, nil)
	for uid, bytes := range unread {
		n.segments[SegmentID{Kind: Anonymous, Inode: uint64(uid)}] = &segmentUse{Segment: Segment{Resident: bytes}}
	}
	n.sockets = socketBytes(theirs.members(), s.readSockets(processes))
	return unmapping
}

func (n *neighbours) notePrivate(processes []*process, few bool) {
	earlier := n.anonymous
	n.anonymous, n.mapped = map[int]int64{}, 0
	if !few {
		n.busy = true
		return
	}
	var cameOrWent int64
	for _, p := range processes {
		if _, known := earlier[p.PID]; !known && earlier != nil {
			cameOrWent += p.before.Anonymous
		}
		delete(earlier, p.PID)
		n.anonymous[p.PID] = p.before.Anonymous
		n.mapped = max(n.mapped, p.before.Shmem)
	}
	for _, bytes := range earlier {
		cameOrWent += bytes
	}
	n.busy = n.busy || cameOrWent > Tolerance(0)/2
}

// noteShared takes their shared memory at a scan, and how much of the counter was at first nobody's and then gone.
func (n *neighbours) noteShared(held, freed int64) {
	unfollowed := held - n.mapped
	n.contended = n.contended || freed > Tolerance(0) || n.unfollowed != nil && distance(unfollowed, *n.unfollowed) > Tolerance(0)/2
	n.unfollowed = &unfollowed
}

func (n *neighbours) describe(path string) Enclosing {
	return Enclosing{Path: path, Neighbours: slices.Collect(maps.Keys(n.anonymous)), Mapped: n.mapped, Contended: n.contended, Busy: n.busy}
}

// readNeighbours reads the segments, sockets and page tables of the other processes in the cgroup.
func (s *scan) readNeighbours(pids []int) []*process {
	for _, r := range s.readers { // the sizes that they know may have changed
		r.sizes, r.sysv = map[SegmentID]SegmentSize{}, nil
	}
	neighbours := make([]*process, len(pids))
	for i, pid := range pids {
		neighbours[i] = newProcess(pid)
	}
	s.each(neighbours, func(r *reader, p *process) {
		r.find(p)
		var err error
		p.before, err = r.readStatus(p)
		p.UID, p.gone = p.before.UID, err != nil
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
	return slices.DeleteFunc(neighbours, func(p *process) bool { return p.gone })
}
