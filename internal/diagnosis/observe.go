// Package diagnosis explains a hang: it reads the status pages of a job's ranks, and finds out who waits for whom.
//
// [Observe] reads the pages on one node. [Diagnose] does no I/O, and takes the ranks of any number of nodes.
package diagnosis

import (
	"cmp"
	"fmt"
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
	Computing State = "computing" // not blocked in any call of the library
	Waiting   State = "waiting"
	Stopped   State = "stopped" // by a signal or a debugger
	Silent    State = "silent"  // not stopped, but its status page is stale
	Gone      State = "gone"    // ended, or left the job
)

// Rank is a rank's status page, together with what the observer knows about the process. Its PID is in the observer's
// PID namespace if the process could be identified.
type Rank struct {
	status.Rank
	State State `json:"state"`
	// Run is the same for all ranks of one program, and differs between programs.
	Run string `json:"run"`

	settleTime time.Duration // replaces SettleTime, unless it is 0
}

// OfGoroutine returns the Rank for the page of a rank that is a goroutine of this process. The caller has all ranks write their
// pages at one moment, and so may give a shorter settleTime than SettleTime.
func OfGoroutine(page status.Rank, open bool, settleTime time.Duration) Rank {
	r := Rank{Rank: page, State: Computing, settleTime: settleTime}
	r.Busy = false // the process's CPU time may be another rank's, or another test's
	switch {
	case !open:
		r.State = Gone
	case len(page.Waits) > 0:
		r.State = Waiting
	}
	return r
}

// Number returns the rank's number in the world.
func (r *Rank) Number() int { return r.Rank.Rank }

// segment is the message segment of one job on this node: its status pages, and the processes known to have it open.
type segment struct {
	inode   uint64
	pages   []status.Rank
	holders map[int][]int // the observer's PIDs, by the PID that the process has in its own namespace
	nested  bool          // some holder is in another PID namespace
}

type observer struct {
	procRoot string
	proc     procfs.FS
	segments map[uint64]*segment // by inode
	visited  map[int]bool
}

// Observe returns the ranks among the processes in pids, and the other ranks of their jobs on this node. It skips a
// process that is not a rank or cannot be read.
func Observe(procRoot string, pids []int) []Rank {
	proc, err := procfs.NewFS(procRoot)
	if err != nil {
		return nil
	}
	o := observer{procRoot, proc, map[uint64]*segment{}, map[int]bool{}}
	now := time.Now() // taken before any page is read, so that a slow reader does not make pages look stale
	for _, pid := range pids {
		o.visit(pid, true)
	}
	var ranks []Rank
	for _, s := range o.segments {
		for _, page := range s.pages {
			o.visit(page.PID, false)
			ranks = append(ranks, o.classify(s, page, now))
		}
	}
	return ranks
}

// visit records which segment a process has open. It reads the pages of a new segment only if readNew is set.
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
	var stat syscall.Stat_t
	_ = syscall.Fstat(int(file.Fd()), &stat) // cannot fail on an open file
	inode := stat.Ino
	if o.segments[inode] == nil && readNew {
		pages, _ := status.Parse(file) // a segment that is not ready has no ranks yet
		o.segments[inode] = &segment{inode: inode, pages: pages, holders: map[int][]int{}}
	}
	if s := o.segments[inode]; s != nil {
		own := o.ownPID(pid)
		s.holders[own] = append(s.holders[own], pid)
		s.nested = s.nested || own != pid
	}
}

// ownPID returns the PID that a process has in its own PID namespace.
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

// classify determines a rank's state from its page and its process.
func (o *observer) classify(s *segment, page status.Rank, now time.Time) Rank {
	r := Rank{Rank: page, State: Computing, Run: fmt.Sprintf("%08x", cmp.Or(uint64(page.Run), s.inode))}
	holders := s.holders[page.PID]
	if len(holders) == 1 { // ranks that each have a PID namespace may all report the same PID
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
