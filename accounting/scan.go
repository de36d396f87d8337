package accounting

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/procfile"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	maxReaders = 4  // so that a scan leaves a large node's CPUs to its jobs
	batch      = 16 // processes that a reader takes at a time
)

// scan is the state of one call to Collect.
type scan struct {
	fs   procfs.FS
	root string
	// self is the caller's pid under root, or 0 if it has none there.
	self int
	// ownPIDs says that root shows our own pid namespace, so that its pids can be passed to system calls.
	ownPIDs bool
	cgroups cgroup.Hierarchy
	// node returns the node's counters, which it reads on the first call.
	node    func() nodeCounters
	byPID   map[int]*process
	readers []*reader
	// noRollup is set once the kernel's smaps_rollup is found to lack what a scan needs.
	noRollup atomic.Bool
}

// reader holds the buffer and caches of one goroutine of a scan. Outside forEach, readers[0] belongs to the goroutine
// that called Collect.
type reader struct {
	*scan
	buffer     procfile.Buffer
	placements map[string]*placement // by the text of /proc/PID/cgroup

	// The remaining fields cache what the reader has learnt about segments, so that it asks the kernel once for each.

	sizes map[SegmentID]SegmentSize
	// deviceKinds has the mounted file systems without a disk, by minor number. The kind is "" for those that are
	// neither tmpfs nor hugetlbfs.
	deviceKinds     map[uint32]SegmentKind
	mountNamespaces map[string]bool
	lastMounts      *process // the process whose mounts were read last
	sysv            map[uint64]sysvRow
}

// newScan prepares a scan. A cgroupRoot that is given must exist, but a system without cgroups is no error.
func newScan(procRoot, cgroupRoot string) (*scan, error) {
	procFS, err := procfs.NewFS(procRoot)
	if err != nil {
		return nil, fmt.Errorf("opening the proc file system: %w", err)
	}
	self, err := procFS.Self()
	s := &scan{fs: procFS, root: procRoot, self: self.PID, ownPIDs: err == nil && self.PID == os.Getpid(), byPID: map[int]*process{}}
	s.node = sync.OnceValue(s.readNode)
	s.cgroups = cgroup.Hierarchy{ProcRoot: procRoot, CgroupRoot: cgroupRoot}
	if cgroupRoot != "" {
		if _, err := s.cgroups.Version(); err != nil {
			return nil, err
		}
	}
	s.addReader()
	return s, nil
}

func (s *scan) addReader() {
	s.readers = append(s.readers, &reader{
		scan: s, buffer: make([]byte, 32*size.KiB), placements: map[string]*placement{},
		sizes: map[SegmentID]SegmentSize{}, deviceKinds: map[uint32]SegmentKind{}, mountNamespaces: map[string]bool{},
	})
}

// forEach calls step for every process, and returns when all calls have. If the processes are many, the calls run on
// several goroutines, so step may change only its own reader and its own process.
func (s *scan) forEach(processes []*process, step func(*reader, *process)) {
	var next atomic.Int64
	work := func(r *reader) {
		for {
			from := int(next.Add(batch)) - batch
			if from >= len(processes) {
				return
			}
			for _, p := range processes[from:min(from+batch, len(processes))] {
				step(r, p)
			}
		}
	}
	var others sync.WaitGroup
	for i := 1; i < min(maxReaders, runtime.GOMAXPROCS(0), len(processes)/batch); i++ {
		if i == len(s.readers) {
			s.addReader()
		}
		r := s.readers[i]
		others.Go(func() { work(r) })
	}
	work(s.readers[0])
	others.Wait()
}

// path returns the path of one of a process's files.
func (s *scan) path(p *process, name string) string { return s.dir(p) + "/" + name }

func (s *scan) dir(p *process) string { return s.root + "/" + strconv.Itoa(p.thread) }

// segmentSizes merges the segment sizes that the readers have measured. Of two measurements it keeps the larger.
func (s *scan) segmentSizes() map[SegmentID]SegmentSize {
	sizes := map[SegmentID]SegmentSize{}
	for _, r := range s.readers {
		for id, measured := range r.sizes {
			if measured.Allocated >= sizes[id].Allocated {
				sizes[id] = measured
			}
		}
	}
	return sizes
}
