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
	maxReaders = 4  // so that a scan leaves a large node's cores to its jobs
	batch      = 16 // processes that a reader takes at a time
)

// scan is the state of one call to Collect.
type scan struct {
	fs   procfs.FS
	root string
	// self is the caller's pid under root, or 0 if it has none there.
	self int
	// ownPIDs says that the pids under root are the ones that our system calls take.
	ownPIDs bool
	cgroups cgroup.Hierarchy
	// node reads the node's counters when they are first needed.
	node    func() nodeCounters
	byPID   map[int]*process
	readers []*reader
	// noRollup is set once the kernel's smaps_rollup is found to lack what a scan needs.
	noRollup atomic.Bool
}

// reader is one of the goroutines of a scan, with what it has learnt so far.
type reader struct {
	*scan
	buffer     procfile.Buffer
	placements map[string]*placement // by the text of /proc/PID/cgroup
	segmentCache
}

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
		scan: s, buffer: make([]byte, 32*size.KiB), placements: map[string]*placement{}, segmentCache: newSegmentCache(),
	})
}

// each takes one step for every process, on several cores if there are many.
func (s *scan) each(processes []*process, step func(*reader, *process)) {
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

// segmentSizes gathers what the readers have seen.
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
