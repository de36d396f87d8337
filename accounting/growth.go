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
	// readingPause is the time between the readings of a rise that may be a neighbour's.
	readingPause = 20 * time.Millisecond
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
	// contested are the job's segments that a neighbour has held too, or may have filled.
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

// measure completes a sample of the tree. Insiders are the other processes in its cgroup.
func (h *history) measure(s *scan, sample *Sample, scope Scope, insiders []int) error {
	h.ledger.backdate(sample.Sizes)
	ours := gatherSegments(sample, nil)
	now, err := h.divideShared(s, ours, insiders)
	if err != nil {
		return fmt.Errorf("reading the enclosing cgroup: %w", err)
	}
	members := sample.members()
	sockets := socketBytes(members, sample.sockets)
	explained := sockets + h.neighbours.sockets
	if h.group.Path != "" { // the node has a line for page tables
		explained += h.neighbours.pageTables
		for _, p := range members {
			explained += p.Own.PageTables
		}
	}
	if h.first == nil {
		h.first, h.firstExplained = &now, explained
		h.checkUnseen(s, now.Usage, visible(members, append(insiders, scope.root)))
	}

	g := &growth{began: h.began, supervised: scope.withoutRoot, Enclosing: h.neighbours.describe(h.group.Path)}
	h.ledger.attribute(s.readers[0], g, ours, h.enclosure)
	kernel, doubt := h.kernelGrowth(now, explained-h.firstExplained, bufferCount(members))
	g.unheld.Sockets = max(0, min(kernel, now.Sockets-h.first.Sockets-sockets))
	g.unheld.Kernel = kernel - g.unheld.Sockets
	g.doubt = doubt
	if h.shared {
		g.doubt += g.unheld.Need() - g.attributed + h.ledger.doubt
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

// divideShared brings the ledger up to date, and returns the counters. A neighbour's segment is in the counter, and held
// by nobody, while the kernel frees it. So beside a neighbour that is awake, a rise counts only if it lasts.
func (h *history) divideShared(s *scan, ours map[SegmentID]*segmentUse, insiders []int) (counters, error) {
	var readings []ledgerReading
	var highest int64 // of the counter, since the end of the previous reading
	for {
		before, err := h.readCounters(s)
		if err != nil {
			return before, err
		}
		highest = max(highest, before.Shared)
		after, unmapping := before, false
		if len(readings) > 0 || h.shared && len(insiders) <= fewNeighbours || h.neighbours.areStale(before) {
			unmapping = h.neighbours.read(s, insiders, before)
			if after, err = h.readCounters(s); err != nil {
				return after, err
			}
		}
		reading := h.ledger.read(s.readers[0], ours, h.neighbours.segments, before.Shared, after.Shared)
		reading.awake = h.neighbours.awake
		reading.freeing = len(insiders) > 0 && (unmapping || highest-after.Shared >= leastMove)
		highest = after.Shared
		readings = append(readings, reading)
		if !h.shared || h.ledger.isSettledBy(readings) {
			h.ledger.accept(readings)
			h.neighbours.noteShared(h.ledger.accepted.theirs, readings[0].rest()-h.ledger.accepted.rest())
			return before, nil
		}
		time.Sleep(readingPause)
	}
}

// kernelGrowth returns by how much the kernel's unreclaimable memory has grown beyond what processes explain,
// and how much more it may be. Buffers is the number of the job's pipes and sockets.
func (h *history) kernelGrowth(now counters, explained, buffers int64) (grown, doubt int64) {
	all := max(0, now.buffersAndKernel()-h.first.buffersAndKernel()-explained)
	if h.group.Version == cgroup.V2 {
		return all, 0
	}
	// Version 1 has reclaimable slab in the same counter, and the node has pages on their way to being freed.
	// What cannot be reclaimed is the node's unreclaimable slab at most, and the pages in the job's buffers.
	slab := max(0, now.node.kernel-h.first.node.kernel)
	most := slab + buffers*largestBuffer
	if h.group.Path == "" {
		network := max(0, now.Sockets-h.first.Sockets-explained)
		return min(max(all, slab+network), most+network), 0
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
