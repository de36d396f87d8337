package accounting

import (
	"cmp"
	"strconv"
	"time"
)

// Sample is what one scan read from the kernel. All its sizes are in bytes.
type Sample struct {
	Host string
	Time time.Time
	// Memory is the node's RAM.
	Memory int64
	// CgroupsOnly says that no process was measured.
	CgroupsOnly bool
	// Processes are those that lived through the scan, in order of pid.
	Processes []ProcessSample
	// Sizes has the segments whose size could be seen.
	Sizes map[SegmentID]SegmentSize
	// Cgroups has the jobs that have one of their own, by ID.
	Cgroups map[string]*Cgroup
	// EmptyJob is the ID of a cgroup that was asked for and holds no process.
	EmptyJob  string
	Leftovers []Leftover
	// Users has the names of the sample's uids.
	Users map[int]string

	// boot is the time from which processes' starts are counted.
	boot time.Time
	// sockets has the bytes in the buffers of each socket that has any, by inode.
	sockets map[uint64]int64
	// unheld bounds the kinds of shared memory that nobody holds.
	unheld unheldBounds
	// growth is set for a scope with growth.
	growth *growth
}

// Leftover is a segment that no process was seen to hold.
type Leftover struct {
	Segment SegmentID
	Name    string
	SegmentSize
	// Orphan says that no hidden process holds it either.
	Orphan bool
}

// ProcessSample is what was read about one process.
type ProcessSample struct {
	PID, Parent, ProcessGroup, UID int
	// Started is in clock ticks since boot. With PID it tells a process from a later one of the same number.
	Started uint64
	// Name, Command, Executable and LaunchID are the process's own text, and may hold any bytes.
	Name, Command, Executable string
	// LaunchID is the id that launch gave to the process's job, if any.
	LaunchID string
	// CgroupJob is the ID of the job that one of its cgroups stands for, if any.
	CgroupJob string
	// Job is the ID of its job. Where it is empty, [Derive] works it out.
	Job string
	// SlurmDaemon marks one of Slurm's own processes. If it is unreadable, Own is from its status.
	SlurmDaemon bool
	// SlurmOwner is the uid of the user whose Slurm job a process of root's is in, if that is known.
	SlurmOwner *int
	// Scheduled marks a process in a job of PBS, Torque, Grid Engine, LSF or HTCondor.
	Scheduled bool
	// Bystander marks a process outside the scope. Only which segments it holds was read.
	Bystander bool
	// Unreadable says why the process's memory could not be read. It is empty if it could.
	Unreadable string
	// BorrowsFrom is the process whose address space this one runs in, as after vfork, or 0.
	BorrowsFrom int

	// RSS and HighWater are nil if they could not be read.
	RSS, HighWater *int64
	// PSS covers all mappings, segments included.
	PSS int64
	// Own is the process's share of the memory outside segments. Its Segments field is 0.
	Own      Breakdown
	Holdings []Holding

	// Released is the private memory that the process gave up during the scan,
	// and SharedDrift is by how much its resident shared memory changed, either way.
	// Processes read later may have counted those pages again.
	Released, SharedDrift int64

	// anonymous is the anonymous memory that it has resident, shared with other processes or not.
	anonymous int64
	// sockets and pipes are the inodes of those that it has open.
	sockets, pipes []uint64
}

// couldBeParentOf is false for a process that took over the pid of the child's parent.
func (p *ProcessSample) couldBeParentOf(child *ProcessSample) bool { return p.Started <= child.Started }

// members returns the processes in scope.
func (s *Sample) members() (members []*ProcessSample) {
	for i := range s.Processes {
		if !s.Processes[i].Bystander {
			members = append(members, &s.Processes[i])
		}
	}
	return members
}

// mayHaveUnheld reports whether a counter has shared memory, some of which no process may hold.
func (s *Sample) mayHaveUnheld() bool {
	for _, figures := range s.Cgroups {
		if figures != nil && figures.charge != nil && figures.charge.Shared > 0 {
			return !s.CgroupsOnly
		}
	}
	return s.growth != nil && s.growth.unheld.OtherShared > 0
}

func (s *Sample) userName(uid int) string { return cmp.Or(s.Users[uid], strconv.Itoa(uid)) }

// SegmentKind says how a segment was made.
type SegmentKind string

// The kinds of segment. A memfd or System V segment keeps its kind when it is made of hugetlb pages.
const (
	Memfd     SegmentKind = "memfd"
	Tmpfs     SegmentKind = "tmpfs"
	SysV      SegmentKind = "sysv"
	Anonymous SegmentKind = "anonymous"
	Hugetlb   SegmentKind = "hugetlb"
)

// outlivesHolders reports whether segments of a kind can exist while no process holds them.
func (k SegmentKind) outlivesHolders() bool { return k == Tmpfs || k == SysV }

// SegmentID identifies a segment on a node. Names cannot: many segments share one.
type SegmentID struct {
	Kind          SegmentKind
	Device, Inode uint64
	// Namespace is the IPC namespace of a System V segment, whose Inode is an id that is unique only there.
	Namespace string
}

// SegmentSize is the kernel's own count of a segment's pages, mapped or not.
type SegmentSize struct {
	// Allocated includes what is swapped out.
	Allocated int64
	// Swapped is 0 where the kernel does not tell.
	Swapped int64
	// UID is the segment's owner.
	UID int

	// created is zero where it is unknown.
	created time.Time
}

// Holding is one mapping of a segment, or one descriptor of it, which has only a Segment and a Name.
type Holding struct {
	Segment SegmentID
	Name    string
	// Offset and Length are the part of the segment that is mapped.
	Offset, Length int64
	// RSS, PSS and Swapped leave out pages that were copied on write.
	RSS, PSS, Swapped int64

	pooled   bool // made of hugetlb pages
	writable bool // so that the holder can add pages
}
