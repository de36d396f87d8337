// Package diagnosis explains what the ranks of a running job wait for, from their status pages.
//
// [Observe] reads a node. [Diagnose] reads nothing, and takes the ranks of any number of nodes.
package diagnosis

import (
	"cmp"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/transport/status"
)

// staleAfter is several times the longest interval at which a rank writes its page.
const staleAfter = 3 * time.Second

// State is what a rank is doing.
type State string

// The states.
const (
	Computing State = "computing" // it waits in no call of the library
	Waiting   State = "waiting"
	Stopped   State = "stopped" // by a signal or a debugger
	Silent    State = "silent"  // its page is stale for another reason
	Gone      State = "gone"    // it has ended, or left the job
)

// Rank is a rank's page, and what its node knows about it. Its PID is the observer's, where that is known.
type Rank struct {
	status.Rank
	State State `json:"state"`
	// Run is the same for all ranks of one program, and differs between programs.
	Run string `json:"run"`
}

// Number is the rank's number in the world.
func (r *Rank) Number() int { return r.Rank.Rank }

// segment is the pages of one node, and the processes that are known to hold them.
type segment struct {
	inode   uint64
	pages   []status.Rank
	holders map[int][]int // by the pid that a process has for itself
	nested  bool          // some holder is in another pid namespace
}

type observer struct {
	procRoot string
	proc     procfs.FS
	segments map[uint64]*segment // by inode
	visited  map[int]bool
}

// Observe returns the ranks among the processes, and the other ranks on their nodes.
// It passes over a process that is no rank or cannot be read.
func Observe(procRoot string, pids []int) []Rank {
	proc, err := procfs.NewFS(procRoot)
	if err != nil {
		return nil
	}
	o := observer{procRoot, proc, map[uint64]*segment{}, map[int]bool{}}
	now := time.Now() // before any page is read, so that a slow reader makes none stale
	for _, pid := range pids {
		o.visit(pid, true)
	}
	var ranks []Rank
	for _, s := range o.segments {
		for _, page := range s.pages {
			o.visit(page.PID, false)
			ranks = append(ranks, o.judge(s, page, now))
		}
	}
	return ranks
}

// visit notes which segment a process holds. It reads one that is new only if asked to.
func (o *observer) visit(pid int, readNew bool) {
	if o.visited[pid] {
		return
	}
	o.visited[pid] = true
	file, err := status.Open(o.procRoot, pid)
	if err != nil {
		return
	}
	defer file.Close()
	inode := inodeOf(file)
	if o.segments[inode] == nil && readNew {
		pages, _ := status.Parse(file) // a segment that is not ready has no ranks yet
		o.segments[inode] = &segment{inode: inode, pages: pages, holders: map[int][]int{}}
	}
	if s := o.segments[inode]; s != nil {
		own := o.ownPID(pid)
		s.holders[own], s.nested = append(s.holders[own], pid), s.nested || own != pid
	}
}

func inodeOf(file *os.File) uint64 {
	var stat syscall.Stat_t
	_ = syscall.Fstat(int(file.Fd()), &stat) // it is open
	return stat.Ino
}

func (o *observer) ownPID(pid int) int {
	if process, err := o.proc.Proc(pid); err == nil {
		if s, err := process.NewStatus(); err == nil && len(s.NSpids) > 0 {
			return int(s.NSpids[len(s.NSpids)-1])
		}
	}
	return pid
}

func (o *observer) isStopped(pid int) bool {
	process, err := o.proc.Proc(pid)
	if err != nil {
		return false
	}
	stat, err := process.Stat()
	return err == nil && (stat.State == "T" || stat.State == "t")
}

func (o *observer) judge(s *segment, page status.Rank, now time.Time) Rank {
	r := Rank{Rank: page, State: Computing, Run: fmt.Sprintf("%08x", cmp.Or(uint64(page.Run), s.inode))}
	holders := s.holders[page.PID]
	if len(holders) == 1 { // ranks with a namespace each may all have one pid
		r.PID = holders[0]
	}
	switch {
	case len(holders) == 0 && !s.nested:
		r.State = Gone
	case len(holders) == 1 && o.isStopped(r.PID):
		r.State = Stopped
	case now.Sub(page.Written) > staleAfter:
		r.State = Silent
	case len(page.Waits) > 0:
		r.State = Waiting
	}
	return r
}
