package accounting

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// noiseThreshold is the smallest change in a counter that is taken for real.
	noiseThreshold = size.MiB
	// rereadInterval is the time between the readings that confirm a change which another process may have caused.
	rereadInterval = 20 * time.Millisecond
	// maxBufferBytes is the most that an ordinary user's pipe or Unix socket holds, under the kernel's default limits.
	maxBufferBytes = size.MiB
)

// growth is the memory that a tree has added to the kernel's counters, and that its processes do not show.
type growth struct {
	Enclosing
	// began is when the job began. supervised says that the tree's root is a supervisor, such as shmtop run, and is not
	// a part of the job.
	began      time.Time
	supervised bool
	// unheld is the added memory, by kind.
	unheld Breakdown
	// attributed is the part of unheld that is certainly the job's. uncertainty is how far unheld may be off.
	attributed, uncertainty int64
	// contested has the job's segments that another process has held too, or may have filled.
	contested map[SegmentID]bool
}

// growthTracker is what a Collector remembers from one scan of a tree to the next, to measure the tree's growth.
type growthTracker struct {
	*enclosingCgroup
	began time.Time
	// first is the counters at the first scan. firstExplained is the kernel memory that processes showed at that scan.
	first          *counters
	firstExplained int64
	shmem          shmemTracker
	others         otherProcesses
}

func newGrowthTracker(s *scan, root *process, scope Scope) *growthTracker {
	t := &growthTracker{enclosingCgroup: s.findEnclosingCgroup(root, scope), began: startTime(bootTime(), root.Started)}
	if scope.withoutRoot {
		// A supervisor's job begins now. The kernel stamps files by the coarse clock, so with that clock no file that
		// is created from now on seems older than the job.
		var now unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // every Linux has this clock
		t.began = time.Unix(now.Unix())
	}
	t.shmem = newShmemTracker(s.readers[0], root, scope, t.began)
	return t
}

// measure sets sample.growth. otherPIDs are the processes outside the tree that are in its enclosing cgroup.
func (t *growthTracker) measure(s *scan, sample *Sample, scope Scope, otherPIDs []int) error {
	t.shmem.backdate(sample.Sizes)
	ours := gatherSegments(sample, nil)
	now, err := t.updateShmem(s, ours, otherPIDs)
	if err != nil {
		return fmt.Errorf("reading the enclosing cgroup: %w", err)
	}
	members := sample.members()
	sockets := socketBytes(members, sample.sockets)
	explained := sockets + t.others.sockets
	if t.group.Path != "" { // the node's counters leave out page tables, but a cgroup's include them
		explained += t.others.pageTables
		for _, p := range members {
			explained += p.Own.PageTables
		}
	}
	if t.first == nil {
		t.first, t.firstExplained = &now, explained
		visible := append([]int{scope.root}, otherPIDs...)
		for _, p := range members {
			visible = append(visible, p.PID)
		}
		t.checkHiddenProcesses(s, now.Usage, visible)
	}

	g := &growth{began: t.began, supervised: scope.withoutRoot, Enclosing: t.others.describe(t.group.Path)}
	t.shmem.attribute(s.readers[0], g, ours, t.enclosingCgroup)
	kernel, uncertainty := t.kernelGrowth(now, explained-t.firstExplained, bufferCount(members))
	if t.group.Version == cgroup.V2 {
		g.Kernel = now.buffersAndKernel()
	}
	g.unheld.Sockets = max(0, min(kernel, now.Sockets-t.first.Sockets-sockets))
	g.unheld.Kernel = kernel - g.unheld.Sockets
	g.uncertainty = uncertainty
	if t.hasOtherJobs {
		g.uncertainty += g.unheld.Need() - g.attributed + t.shmem.uncertainty
	}
	if !t.hasOtherAllocators {
		g.attributed = g.unheld.Need()
	}
	sample.growth = g
	sample.EmptyJob = treeID(scope.root) // the job is reported even while it has no process
	if !t.hasOtherJobs {
		sample.Cgroups[treeID(scope.root)] = s.readCgroup(t.group.Path)
	}
	return nil
}

// updateShmem brings t.shmem up to date, and returns the counters that it read.
//
// While the kernel frees another process's segment, the segment is still in the counter but no process holds it, so it
// looks like the job's growth. Therefore, if another process is running, a change counts only if it lasts for several
// readings. updateShmem sleeps between them.
func (t *growthTracker) updateShmem(s *scan, ours map[SegmentID]*segmentUse, otherPIDs []int) (counters, error) {
	var readings []shmemReading
	var highest int64 // the highest shmem counter since the end of the previous reading
	for {
		before, err := t.readCounters(s)
		if err != nil {
			return before, err
		}
		highest = max(highest, before.Shared)
		after, unmapping := before, false
		if len(readings) > 0 || t.hasOtherJobs && len(otherPIDs) <= maxPolledOthers || t.others.areStale(before) {
			unmapping = t.others.read(s, otherPIDs, before)
			after, err = t.readCounters(s)
			if err != nil {
				return after, err
			}
		}
		t.shmem.update(s.readers[0], ours, t.others.segments)
		reading := t.shmem.divide(before.Shared, after.Shared, t.others.awake)
		reading.freeing = len(otherPIDs) > 0 && (unmapping || highest-after.Shared >= noiseThreshold)
		highest = after.Shared
		readings = append(readings, reading)
		if !t.hasOtherJobs || t.shmem.isSettledBy(readings) {
			t.shmem.accept(readings)
			t.others.noteShared(t.shmem.accepted.others, readings[0].remainder()-t.shmem.accepted.remainder())
			return before, nil
		}
		time.Sleep(rereadInterval)
		// A reading subtracts only what the other processes held both before and after it read the counter. While their
		// segments are changing, what they held before the sleep would leave too much of their memory to the job.
		if !reading.isTight() {
			t.others.read(s, otherPIDs, after)
			t.shmem.update(s.readers[0], ours, t.others.segments)
		}
	}
}

// kernelGrowth returns by how much the kernel's unreclaimable memory has grown beyond what processes explain, and how
// much larger the true growth may be. buffers is the number of the job's pipes and sockets.
func (t *growthTracker) kernelGrowth(now counters, explained, buffers int64) (grown, uncertainty int64) {
	all := max(0, now.buffersAndKernel()-t.first.buffersAndKernel()-explained)
	if t.group.Version == cgroup.V2 {
		return all, 0
	}
	// Cgroup v1 counts reclaimable slab in the same counter, and the node's counters include pages that are about to be
	// freed. So the unreclaimable growth is capped at the growth of the node's unreclaimable slab, plus the most that
	// the job's pipes and sockets can hold.
	slab := max(0, now.node.kernel-t.first.node.kernel)
	bound := slab + buffers*maxBufferBytes
	if t.group.Path == "" {
		network := max(0, now.Sockets-t.first.Sockets-explained)
		return min(max(all, slab+network), bound+network), 0
	}
	bound = min(bound, all)
	grown = min(max(all-(now.node.reclaimableSlab-t.first.node.reclaimableSlab), slab), bound)
	return grown, bound - grown
}

// bufferCount counts the distinct pipes and sockets that the processes have open.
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

// distance returns the absolute difference of a and b.
func distance(a, b int64) int64 { return max(a-b, b-a) }
