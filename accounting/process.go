package accounting

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	kernelThreadFlag = 0x00200000 // PF_KTHREAD in the flags of /proc/PID/stat
	kcmpAddressSpace = 1          // KCMP_VM
	maxCommand       = 4 * size.KiB
)

// scan is the state of one call to Collect.
type scan struct {
	fs   procfs.FS
	root string
	// ownPIDs says that the pids under root are the ones that our system calls take.
	ownPIDs bool
	byPID   map[int]*process
	buffer  []byte
	segmentCache
}

// process is a ProcessSample in the making.
type process struct {
	ProcessSample
	// proc is the process, or one of its live threads if the first has exited.
	proc   procfs.Proc
	stat   procfs.ProcStat
	before procfs.ProcStatus
}

func newScan(root string) (*scan, error) {
	procFS, err := procfs.NewFS(root)
	if err != nil {
		return nil, fmt.Errorf("opening the proc file system: %w", err)
	}
	self, err := procFS.Self()
	return &scan{
		fs: procFS, root: root, ownPIDs: err == nil && self.PID == os.Getpid(),
		byPID: map[int]*process{}, buffer: make([]byte, 64*size.KiB), segmentCache: newSegmentCache(),
	}, nil
}

// path returns the path of one of a process's files.
func (s *scan) path(p *process, name string) string {
	return s.root + "/" + strconv.Itoa(p.proc.PID) + "/" + name
}

// find returns a process's place in the tree, or nil if it has gone.
func (s *scan) find(proc procfs.Proc) *process {
	stat, err := proc.Stat()
	if err != nil {
		return nil
	}
	p := &process{proc: proc, stat: stat, ProcessSample: ProcessSample{
		PID: proc.PID, Parent: stat.PPID, ProcessGroup: stat.PGRP, Started: stat.Starttime, Name: stat.Comm,
	}}
	if stat.VSize == 0 && stat.NumThreads > 1 {
		s.followLiveThread(p)
	}
	s.byPID[p.PID] = p
	return p
}

// followLiveThread handles a process whose first thread has exited: its own files are then empty.
func (s *scan) followLiveThread(p *process) {
	threads, _ := s.fs.AllThreads(p.PID) // none if the rest have exited too
	for _, thread := range threads {
		proc, err := s.fs.Proc(thread.PID)
		if err != nil {
			continue
		}
		if stat, err := proc.Stat(); err == nil && stat.VSize != 0 {
			p.proc, p.stat = proc, stat
			return
		}
	}
}

// begin takes the look that comes before any process is read.
func (s *scan) begin(p *process) {
	if p.Bystander {
		return
	}
	var err error
	p.before, err = p.proc.NewStatus()
	p.noteFailure(err)
}

// read reads what a process is, what it maps and what it holds open.
func (s *scan) read(p *process) {
	// These only label and group processes, and are not shown to other users.
	p.Executable, _ = p.proc.Executable()
	environment, _ := p.proc.Environ()
	for _, variable := range environment {
		if id, ok := strings.CutPrefix(variable, jobenv.Job+"="); ok {
			p.LaunchID = strings.Clone(id)
		}
	}
	arguments, _ := p.proc.CmdLine()
	command := strings.Join(arguments, " ")
	if p.Command = strings.Clone(command[:min(len(command), maxCommand)]); p.Command == "" {
		p.Command = p.Name
	}

	// The parent's own reading stands for both, if it has one.
	if parent := s.byPID[p.Parent]; parent != nil && parent.before.VmSize != 0 && s.shareAddressSpace(p, parent) {
		p.BorrowsFrom = parent.PID
	} else {
		p.noteFailure(s.readMappings(p))
	}
	p.noteFailure(s.readDescriptors(p))
}

func (s *scan) shareAddressSpace(child, parent *process) bool {
	if child.stat.StartStack == 0 || child.stat.StartStack != parent.stat.StartStack {
		return false
	}
	if s.ownPIDs {
		order, _, errno := unix.Syscall6(unix.SYS_KCMP,
			uintptr(child.proc.PID), uintptr(parent.proc.PID), kcmpAddressSpace, 0, 0, 0)
		if errno == 0 {
			return order == 0
		}
	}
	// Containers forbid kcmp. A forked child starts without its parent's file pages, so it differs in these.
	a, b := &child.before, &parent.before
	return a.VmSize == b.VmSize && a.RssFile == b.RssFile && a.RssAnon == b.RssAnon && a.VmPTE == b.VmPTE
}

func (s *scan) readMappings(p *process) error {
	name := "smaps"
	if p.Bystander {
		name = "maps" // costs no walk of the page tables
	}
	file, err := os.Open(s.path(p, name))
	if err != nil {
		return err
	}
	defer file.Close()
	return scanMappings(file, s.buffer, func(m *mapping) {
		id, isSegment := s.mappedSegment(p, m)
		if isSegment {
			p.Holdings = append(p.Holdings, m.holding(id))
		}
		p.PSS += m.pss
		p.Own.add(m.own(isSegment))
	})
}

// finish takes the look that comes after every process was read, and reports whether this one is still there.
// One that is not must be left out: those read after it have inherited its share of their pages.
func (s *scan) finish(p *process) bool {
	if p.Bystander {
		return p.stat.VSize != 0
	}
	after, statusErr := p.proc.NewStatus()
	if stat, err := p.proc.Stat(); err != nil || stat.VSize == 0 || stat.Starttime != p.stat.Starttime {
		return false
	}
	if statusErr != nil {
		p.noteFailure(statusErr)
		return true
	}
	p.RSS = new(int64(after.VmRSS))
	if p.BorrowsFrom == 0 {
		p.Own.PageTables = int64(after.VmPTE + after.VmPMD)
	}
	p.Released = max(0, int64(p.before.RssAnon)-int64(after.RssAnon))
	drift := int64(after.RssShmem+after.HugetlbPages) - int64(p.before.RssShmem+p.before.HugetlbPages)
	p.SharedDrift = max(drift, -drift)
	return true
}

// noteFailure records the first reason for which a process could not be read.
func (p *process) noteFailure(err error) {
	if err == nil || p.Unreadable != "" {
		return
	}
	p.Unreadable = err.Error()
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		p.Unreadable = fmt.Sprintf("%s: %v", filepath.Base(failure.Path), failure.Err)
	}
}
