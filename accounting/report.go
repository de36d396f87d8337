package accounting

import "time"

// ReportVersion is the version of a report's JSON form.
const ReportVersion = 1

// Report is the memory of the jobs on one node. Sizes are in bytes, and one that could not be read is nil.
// Names and commands are other processes' text: escape them before they reach a terminal.
type Report struct {
	Version int       `json:"version"`
	Host    string    `json:"host"`
	Time    time.Time `json:"time"`
	// Jobs are in order of Total, largest first.
	Jobs []Job `json:"jobs"`
}

// Job is a set of processes that are accounted together.
type Job struct {
	// ID is "launch:" and the launcher's id, or "pid:" and the first process of a tree.
	ID string `json:"id"`
	// Command is that of the job's oldest process.
	Command string `json:"command"`
	// Total is the job's fair share of the node's memory. It adds up over jobs.
	Total *int64 `json:"total_bytes"`
	// Need is what the job could not do without if it ran alone. Base limits on it.
	Need *int64 `json:"need_bytes"`
	// PSS and RSSSum are what other tools show.
	PSS    *int64 `json:"pss_bytes"`
	RSSSum *int64 `json:"rss_sum_bytes"`
	// Breakdown is what Need is made of.
	Breakdown *Breakdown `json:"breakdown"`
	// Complete is false if a process could not be read. The figures then cover the others.
	Complete bool `json:"complete"`
	// Exact is false if Total and Need are lower bounds: the job is incomplete, or a segment is not exact.
	Exact     bool      `json:"exact"`
	Missing   []Missing `json:"missing"`
	Processes []Process `json:"processes"`
	// Segments are in order of Resident, largest first.
	Segments []Segment `json:"segments"`
}

// Breakdown divides memory by what it holds. No page is in two fields.
type Breakdown struct {
	// Segments is the resident part of every segment, whole.
	Segments int64 `json:"segment_bytes"`
	// Private is heaps, stacks and pages copied on write.
	Private int64 `json:"private_bytes"`
	// Hugetlb is private memory from the pool of huge pages.
	Hugetlb    int64 `json:"hugetlb_bytes"`
	PageTables int64 `json:"page_table_bytes"`
	Swap       int64 `json:"swap_bytes"`
	// DirtyFiles is mapped file pages that have yet to be written back.
	DirtyFiles int64 `json:"dirty_file_bytes"`
	// CleanFiles is mapped file pages that the kernel can drop and read again.
	CleanFiles int64 `json:"clean_file_bytes"`
}

// Need is the sum of everything but CleanFiles.
func (b Breakdown) Need() int64 {
	return b.Segments + b.Private + b.Hugetlb + b.PageTables + b.Swap + b.DirtyFiles
}

func (b *Breakdown) add(other Breakdown) {
	b.Segments += other.Segments
	b.Private += other.Private
	b.Hugetlb += other.Hugetlb
	b.PageTables += other.PageTables
	b.Swap += other.Swap
	b.DirtyFiles += other.DirtyFiles
	b.CleanFiles += other.CleanFiles
}

// Missing is a process whose memory could not be read.
type Missing struct {
	PID    int    `json:"pid"`
	Reason string `json:"reason"`
}

// Process is one process of a job.
type Process struct {
	PID int `json:"pid"`
	// Name is the kernel's short name for the program, and Command is its command line.
	Name    string `json:"name"`
	Command string `json:"command"`
	// PSS is 0 for a process that runs in its parent's address space.
	PSS *int64 `json:"pss_bytes"`
	RSS *int64 `json:"rss_bytes"`
}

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
	// SharedWith are the IDs of the other jobs that hold it.
	SharedWith []string `json:"shared_with"`
}
