package accounting

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// leastMove is the change in a counter that is more than its noise.
	leastMove = size.MiB
	// neighboursLife is how long a reading of the neighbours serves while no counter moves.
	neighboursLife = 10 * time.Second
	// largestBuffer is the most that an ordinary user's pipe or Unix socket holds, under the kernel's default limits.
	largestBuffer = size.MiB
)

// growth is the memory that a tree has added to the kernel's counters, and that its processes do not show.
type growth struct {
	Enclosing
	// began is when the job did. Supervised says that its root only supervises it.
	began      time.Time
	supervised bool
	unheld     Breakdown
	// attributed is the part of unheld that is certainly the job's, and doubt is how far unheld may be off.
	attributed, doubt int64
	// contested are the job's segments that a neighbour has held too.
	contested map[SegmentID]bool
}

// history is what a collector remembers of a tree from one scan to the next, to tell its growth.
type history struct {
	*enclosure
	began time.Time
	// first is the counters at the first scan, and firstExplained what processes showed of the kernel's memory then.
	first          *counters
	firstExplained int64
	ledger         sharedLedger
	neighbours     neighbours
}

// neighbours is the latest reading of the other processes in the cgroup.
type neighbours struct {
	readAt              time.Time
	counters            counters
	segments            map[SegmentID]*segmentUse
	pageTables, sockets int64
}

func newHistory(s *scan, root *process, scope Scope) *history {
	h := &history{enclosure: s.findEnclosure(root, scope), began: startTime(bootTime(), root.Started)}
	if scope.withoutRoot {
		// The kernel stamps files by this clock, so none that is made from now on seems older.
		var now unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // every Linux has this clock
		h.began = time.Unix(now.Unix())
	}
	h.ledger = newSharedLedger(s.readers[0], root, scope, h.began)
	return h
}

// measure completes a sample of the tree. Before is the counters from before its processes were read.
func (h *history) measure(s *scan, sample *Sample, scope Scope, insiders []int, before counters) error {
	if h.movedSince(before) {
		h.readNeighbours(s, insiders, before)
	}
	after, err := h.readCounters(s)
	if err != nil {
		return fmt.Errorf("reading the enclosing cgroup: %w", err)
	}
	members := sample.members()
	var pageTables int64
	for _, p := range members {
		pageTables += p.Own.PageTables
	}
	sockets := socketBytes(members, sample.sockets)
	explained := sockets + h.neighbours.sockets
	if h.group.Path != "" { // the node has a line for page tables
		explained += pageTables + h.neighbours.pageTables
	}
	if h.first == nil {
		h.first, h.firstExplained = &after, explained
		h.checkUnseen(s, after.Usage, visible(members, append(insiders, scope.root)))
	}

	g := &growth{began: h.began, supervised: scope.withoutRoot}
	h.ledger.backdate(sample.Sizes)
	h.ledger.update(s.readers[0], g, gatherSegments(sample, nil), h.neighbours.segments, before.Shared, after.Shared)
	lower := after
	if before.buffersAndKernel(h.group.Version) < after.buffersAndKernel(h.group.Version) {
		lower = before
	}
	kernel, doubt := h.kernelGrowth(lower, explained-h.firstExplained, bufferCount(members))
	g.unheld.Sockets = max(0, min(kernel, lower.Sockets-h.first.Sockets-sockets))
	g.unheld.Kernel = kernel - g.unheld.Sockets
	g.Path, g.doubt = h.group.Path, doubt
	if h.shared {
		g.doubt += g.unheld.Need() - g.attributed
	}
	if !h.crowded {
		g.attributed = g.unheld.Need()
	}
	sample.growth, sample.EmptyJob = g, treeID(scope.root)
	if !h.shared {
		sample.Cgroups[treeID(scope.root)] = s.readCgroup(h.group.Path)
	}
	return nil
}

// movedSince reports whether the neighbours must be read again. On a login node they are many.
func (h *history) movedSince(now counters) bool {
	last, version := h.neighbours.counters, h.group.Version
	return time.Since(h.neighbours.readAt) > neighboursLife || distance(now.Shared, last.Shared) >= leastMove ||
		version != 0 && distance(now.buffersAndKernel(version), last.buffersAndKernel(version)) >= leastMove
}

func (h *history) readNeighbours(s *scan, pids []int, now counters) {
	processes := s.readNeighbours(pids)
	h.neighbours = neighbours{readAt: time.Now(), counters: now}
	var theirs Sample
	// Of another user's process only the RSS shows. Processes of one user tend to map the same segments.
	unread := map[int]int64{}
	for _, p := range processes {
		theirs.Processes = append(theirs.Processes, p.ProcessSample)
		h.neighbours.pageTables += p.before.PageTables
		if p.Unreadable != "" {
			unread[p.UID] = max(unread[p.UID], p.before.Shmem)
		}
	}
	theirs.Sizes = s.segmentSizes()
	h.neighbours.segments = gatherSegments(&theirs, nil)
	for uid, bytes := range unread {
		h.neighbours.segments[SegmentID{Kind: Anonymous, Inode: uint64(uid)}] = &segmentUse{Segment: Segment{Resident: bytes}}
	}
	h.neighbours.sockets = socketBytes(theirs.members(), s.readSockets(processes))
}

// kernelGrowth returns by how much the kernel's unreclaimable memory has grown beyond what processes explain,
// and how much more it may be. Buffers is the number of the job's pipes and sockets.
func (h *history) kernelGrowth(now counters, explained, buffers int64) (grown, doubt int64) {
	all := max(0, now.buffersAndKernel(h.group.Version)-h.first.buffersAndKernel(h.group.Version)-explained)
	if h.group.Version == cgroup.V2 {
		return all, 0
	}
	// Version 1 has reclaimable slab in the same counter, and the node has pages on their way to being freed.
	// What cannot be reclaimed is the node's unreclaimable slab at most, and the pages in the job's buffers.
	slab := max(0, now.node.kernel-h.first.node.kernel)
	most := slab + buffers*largestBuffer
	if h.group.Path == "" {
		return min(max(all, slab), most), 0
	}
	most = min(most, all)
	grown = min(max(all-(now.node.reclaimableSlab-h.first.node.reclaimableSlab), slab), most)
	return grown, most - grown
}

// bufferCount counts the pipes and sockets that some processes have open, each once.
func bufferCount(processes []*ProcessSample) int64 {
	pipes, sockets := map[uint64]bool{}, map[uint64]bool{}
	for _, p := range processes {
		for _, inode := range p.pipes {
			pipes[inode] = true
		}
		for _, inode := range p.sockets {
			sockets[inode] = true
		}
	}
	return int64(len(pipes) + len(sockets))
}

// visible returns the tree's processes and some others, each once.
func visible(members []*ProcessSample, others []int) []*process {
	all := map[int]*process{}
	for _, p := range members {
		all[p.PID] = newProcess(p.PID)
	}
	for _, pid := range others {
		all[pid] = newProcess(pid)
	}
	return slices.Collect(maps.Values(all))
}

func distance(a, b int64) int64 { return max(a-b, b-a) }
