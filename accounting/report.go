package accounting

import (
	"time"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// ReportVersion is the version of a report's JSON form.
const ReportVersion = 1

// Report is the memory of the jobs on one node. Sizes are in bytes, and a size that could not be read is nil.
// Names and commands are other processes' text: escape them before they reach a terminal.
type Report struct {
	Version int       `json:"version"`
	Host    string    `json:"host"`
	Time    time.Time `json:"time"`
	// Memory is the node's RAM, or 0 if it could not be read.
	Memory int64 `json:"memory_bytes"`
	// Jobs are in order of Total, largest first.
	Jobs []Job `json:"jobs"`
	// Leftovers are the files in /dev/shm and the System V segments that no visible process holds, largest first.
	// Only a scan of the node looks for them.
	Leftovers []Segment `json:"leftovers"`
}

// JobKind says how a job was found.
type JobKind string

// The kinds of job.
const (
	SlurmJob     JobKind = "slurm"
	LaunchJob    JobKind = "launch"
	ContainerJob JobKind = "container"
	UnitJob      JobKind = "unit"
	CgroupJob    JobKind = "cgroup"
	TreeJob      JobKind = "tree"
)

// Job is a set of processes that are accounted together.
type Job struct {
	// ID is like "slurm:123", "launch:ID", "container:ID", "unit:NAME", "cgroup:PATH" or, for a tree, "pid:123".
	ID   string  `json:"id"`
	Kind JobKind `json:"kind"`
	// UID and User are the job's owner. User is the number if it has no name.
	UID  int    `json:"uid"`
	User string `json:"user"`
	// Command is the command line of the job's oldest process.
	Command string `json:"command"`
	// Total is the job's fair share of the node's memory. It adds up over jobs.
	Total *int64 `json:"total_bytes"`
	// Need is the memory that the kernel would charge to the job and could not reclaim. Base limits on it.
	Need *int64 `json:"need_bytes"`
	// Attributed is the memory that is certainly the job's own: its cgroup's unreclaimable charge and swap where it
	// has a cgroup, or else what can be tied to its processes. Only this is a reason to stop a job.
	Attributed *int64 `json:"attributed_bytes"`
	// PSS and RSSSum are the sums of the processes' PSS and RSS, which is what other tools show.
	PSS    *int64 `json:"pss_bytes"`
	RSSSum *int64 `json:"rss_sum_bytes"`
	// Breakdown is what Need is made of.
	Breakdown *Breakdown `json:"breakdown"`
	// Cgroup is nil unless the job has a cgroup of its own.
	Cgroup *Cgroup `json:"cgroup"`
	// Enclosing is nil unless the scope asked for [Scope.WithGrowth].
	Enclosing *Enclosing `json:"-"`
	// Complete is false if a process could not be read. The figures then cover the other processes.
	Complete bool `json:"complete"`
	// Exact is false if Total and Need are lower bounds, because some memory could not be seen.
	// With [Scope.WithGrowth] it is also false if they may include the memory of a process outside the job.
	Exact     bool      `json:"exact"`
	Missing   []Missing `json:"missing"`
	Processes []Process `json:"processes"`
	// Segments are in order of Resident, largest first.
	Segments []Segment `json:"segments"`
}

// Tolerance is how far an exact figure may lie from the kernel's: 3% of it or 8 MiB, whichever is more.
func Tolerance(bytes int64) int64 { return max(bytes/100*3, 8*size.MiB) }

// Enclosing describes the cgroup that a process tree runs in.
type Enclosing struct {
	// Path is as /proc/PID/cgroup names it. It is empty if no cgroup counts the tree's memory.
	// The node's counters are used in that case.
	Path string
	// Shared is the cgroup's shared memory during the scan. OthersShared is the part of it that processes outside the
	// tree held.
	Shared, OthersShared int64
	// Kernel is the cgroup's unreclaimable kernel and socket memory during the scan. Only cgroup v2 counts it.
	Kernel int64
	// Neighbours are the pids of the processes outside the tree, if they are few enough to poll. Mapped is the highest
	// shared RSS among them.
	Neighbours []int
	Mapped     int64
	// Contended says that the shared memory of those processes has changed in a way that Mapped did not reflect. Busy
	// says that polling cannot follow their private memory, because they are too many or because large processes start
	// and exit.
	Contended, Busy bool
}

// Cgroup is the kernel's own account of a cgroup and those below it. A figure that it does not give is nil.
type Cgroup struct {
	// Path is as /proc/PID/cgroup names it.
	Path    string `json:"path"`
	Version int    `json:"version"`
	// Charged is what counts against the limit. It is the sum of Reclaimable, which the kernel drops to make room and
	// is mostly the cache of disk files and their names, and Unreclaimable, which includes shared memory.
	Charged       *int64 `json:"charged_bytes"`
	Reclaimable   *int64 `json:"reclaimable_bytes"`
	Unreclaimable *int64 `json:"unreclaimable_bytes"`
	Swap          *int64 `json:"swap_bytes"`
	// Peak is the highest that Charged has been, cache included.
	Peak *int64 `json:"peak_bytes"`
	// Limit is the lowest hard limit of the cgroup and its ancestors, or nil if there is none.
	// LimitedBy is the cgroup and file that set it, such as "/batch/memory.max".
	Limit     *int64 `json:"limit_bytes"`
	LimitedBy string `json:"limited_by"`
	// OOMKills counts the processes that the kernel has killed for lack of memory.
	OOMKills *int64 `json:"oom_kills"`

	charge *charge // nil without a memory controller
}

// Breakdown divides memory by what it holds. No page is in two fields.
type Breakdown struct {
	// Segments is the resident part of the segments that the job's processes hold, each whole.
	Segments int64 `json:"segment_bytes"`
	// TmpfsFiles is files in a tmpfs that no process of the job holds.
	TmpfsFiles int64 `json:"tmpfs_file_bytes"`
	// OtherShared is the rest of the shared memory that no process shows, such as detached System V segments
	// and shared anonymous pages whose writer has exited.
	OtherShared int64 `json:"other_shared_bytes"`
	// Private is heaps, stacks, pages copied on write, and files that are locked in memory.
	Private int64 `json:"private_bytes"`
	// Hugetlb is private memory from the pool of huge pages.
	Hugetlb    int64 `json:"hugetlb_bytes"`
	PageTables int64 `json:"page_table_bytes"`
	// Sockets is the buffers of sockets.
	Sockets int64 `json:"socket_bytes"`
	// Kernel is the kernel's other memory that cannot be reclaimed: pipes, stacks, and its records of files and mappings.
	Kernel int64 `json:"kernel_bytes"`
	Swap   int64 `json:"swap_bytes"`

	// The kernel can reclaim the memory in the remaining fields, so Need does not include it.

	// DirtyFiles is mapped file pages that have yet to be written back.
	DirtyFiles int64 `json:"dirty_file_bytes"`
	// CleanFiles is mapped file pages that the kernel can drop and read again.
	CleanFiles int64 `json:"clean_file_bytes"`
	// LazyFree is private pages that were given up with MADV_FREE.
	LazyFree int64 `json:"lazy_free_bytes"`
}

// Need is the sum of everything that the kernel cannot reclaim.
func (b Breakdown) Need() int64 {
	return b.Segments + b.TmpfsFiles + b.OtherShared + b.Private + b.Hugetlb + b.PageTables + b.Sockets + b.Kernel + b.Swap
}

func (b *Breakdown) add(other Breakdown) {
	b.Segments += other.Segments
	b.TmpfsFiles += other.TmpfsFiles
	b.OtherShared += other.OtherShared
	b.Private += other.Private
	b.Hugetlb += other.Hugetlb
	b.PageTables += other.PageTables
	b.Sockets += other.Sockets
	b.Kernel += other.Kernel
	b.Swap += other.Swap
	b.DirtyFiles += other.DirtyFiles
	b.CleanFiles += other.CleanFiles
	b.LazyFree += other.LazyFree
}

// Missing is a process whose memory could not be read.
type Missing struct {
	PID    int    `json:"pid"`
	Reason string `json:"reason"`
}

// Process is one process of a job.
type Process struct {
	PID int `json:"pid"`
	// Started is in clock ticks since boot. With PID it tells a process from a later one of the same number.
	Started uint64 `json:"started_ticks"`
	// Name is the kernel's short name for the program, and Command is its command line.
	Name    string `json:"name"`
	Command string `json:"command"`
	// PSS is 0 for a process that runs in its parent's address space.
	PSS *int64 `json:"pss_bytes"`
	RSS *int64 `json:"rss_bytes"`
	// HighWater is the highest that RSS has been, by the kernel's count.
	HighWater *int64 `json:"high_water_bytes"`
	// Private is its share of heaps, stacks and pages copied on write.
	Private *int64 `json:"private_bytes"`
	// Anonymous counts those pages in full, however many processes share them. It includes pages freed by MADV_FREE.
	Anonymous *int64 `json:"anonymous_bytes"`
	// FreesLazily says that it has pages that were given up with MADV_FREE, which stay in its RSS.
	FreesLazily bool `json:"frees_lazily,omitempty"`
	// SlurmDaemon marks one of Slurm's own processes, which are charged to a job but are not its owner's.
	SlurmDaemon bool `json:"slurm_daemon,omitempty"`
}

// MaxSharedWith is the most IDs in a [Segment.SharedWith]. Without a limit, a report would grow with the square
// of the number of jobs that hold one segment.
const MaxSharedWith = 16

// Segment is one piece of shared memory that a job holds.
type Segment struct {
	Kind   SegmentKind `json:"kind"`
	Name   string      `json:"name"`
	Device uint64      `json:"device"`
	Inode  uint64      `json:"inode"`
	// Resident and Swapped are for the whole segment, however many jobs hold it.
	Resident int64 `json:"resident_bytes"`
	Swapped  int64 `json:"swapped_bytes"`
	// Exact is false if the segment's size could not be seen. Resident is then a lower bound, from its mappings.
	Exact bool `json:"exact"`
	// Holders are the pids in this job that map the segment or have it open.
	Holders []int `json:"holders"`
	// SharedWithCount other jobs hold it. SharedWith has the first [MaxSharedWith] of their IDs, in sorted order.
	SharedWith      []string `json:"shared_with"`
	SharedWithCount int      `json:"shared_with_count"`
	// HolderJobs are the sorted IDs of all jobs that hold it. Those jobs share the one slice, so do not change it.
	HolderJobs []string `json:"-"`
	// Owner is the user who owns it or, where that is hidden, the first process that holds it.
	Owner string `json:"owner"`
	// Foreign marks a segment that is older than the job, or that another user owns. If the job is measured with the
	// kernel's counters, a foreign file or System V segment counts only as far as the job is charged for it.
	Foreign bool `json:"foreign"`
	// Orphan marks a leftover that certainly no process holds. Any other leftover may be held by a process that could
	// not be read.
	Orphan bool `json:"orphan"`
}
