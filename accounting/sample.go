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
	// Sizes has the segments whose size the caller could read.
	Sizes map[SegmentID]SegmentSize
	// Cgroups has the cgroup of each job that has a cgroup of its own, by job ID.
	Cgroups map[string]*Cgroup
	// EmptyJob is the ID of a job to report even if it has no process, such as an empty cgroup that was asked for.
	EmptyJob  string
	Leftovers []Leftover
	// Users has the names of the sample's uids.
	Users map[int]string

	// boot is the time from which processes' starts are counted.
	boot time.Time
	// sockets has the bytes in the buffers of each socket that has any, by inode.
	sockets map[uint64]int64
	// unheld is used to divide the shared memory that no process holds into kinds.
	unheld unheldBounds
	// growth is set for a scope with growth.
	growth *growth
}

// Leftover is a segment that no process was seen to hold.
type Leftover struct {
	Segment SegmentID
	Name    string
	SegmentSize
	// Orphan says that certainly no process holds the segment, not even a hidden one.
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
	// Job is the ID of the process's job. If it is empty, [Derive] works it out.
	Job string
	// SlurmDaemon marks one of Slurm's own processes. If such a process is unreadable, Own comes from its status file.
	SlurmDaemon bool
	// SlurmOwner is set for a process of root's in a Slurm job. It is the uid of the job's owner, if that is known.
	SlurmOwner *int
	// Scheduled marks a process in a job of PBS, Torque, Grid Engine, LSF or HTCondor.
	Scheduled bool
	// Bystander marks a process outside the scope. The scan read which segments it holds, but not its memory.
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

	// Released is the private memory that the process freed during the scan. SharedDrift is the absolute change in its
	// resident shared memory. Processes that were read later may have counted those pages again.
	Released, SharedDrift int64

	// anonymous is the process's resident anonymous memory, whether or not other processes share it.
	anonymous int64
	// sockets and pipes are the inodes of the sockets and pipes that the process has open.
	sockets, pipes []uint64
}

// couldBeParentOf is false if p is younger than child, which means that p has reused the pid of child's parent.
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

// mayHaveUnheld reports whether any job may have shared memory that no process holds.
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

// SegmentID identifies a segment on a node. A name would not, since many segments can have the same name.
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

// Holding is one mapping of a segment, or one open descriptor of it. A descriptor has only Segment and Name.
type Holding struct {
	Segment SegmentID
	Name    string
	// Offset and Length are the part of the segment that is mapped.
	Offset, Length int64
	// RSS, PSS and Swapped leave out pages that were copied on write.
	RSS, PSS, Swapped int64

	hugetlb  bool // made of hugetlb pages
	writable bool // the holder can add pages to the segment
}
