// Package record stores what each Slurm job used on each node. Records are stored data: later releases must open them, so a key may
// be added, and none may change its meaning.
package record

import (
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
)

// Version is the version of a record's format.
const Version = 1

// Record is one node's account of one run of a job. It holds no arguments and no environment.
type Record struct {
	Version int    `json:"version"`
	Job     Job    `json:"job"`
	Node    string `json:"node"` // its name in Slurm
	// Start is when the recorder first saw this run on the node, and Updated when it last did.
	Start   time.Time `json:"start"`
	Updated time.Time `json:"updated"`
	// Running is false once the run has ended on the node. It stays true in the last record of a node that has crashed.
	Running bool `json:"running"`
	// Report has the peak, its parts, the timeline, the request, the suggestion, the gaps and any OOM kill, as for shmtop run.
	Report *report.Report `json:"report"`
	// Growth is what grew most before an OOM kill, largest first.
	Growth []Growth `json:"growth,omitempty"`
	// Leftovers is the shared memory that the run created, and that still existed when it ended.
	Leftovers []Leftover `json:"leftovers,omitempty"`
	// State is set while the run goes on.
	State *State `json:"state,omitempty"`
}

// State is what a restarted recorder needs, besides the rest of a record, to continue a run without asking the controller again.
type State struct {
	// Bytes, CPUs and PerCPU are the job's allocation on the node, and KillsOn is what the site enforces.
	Bytes   int64            `json:"allocated_bytes"`
	CPUs    int              `json:"cpus"`
	PerCPU  bool             `json:"per_cpu"`
	KillsOn slurm.KillPolicy `json:"kills_on"`
	// CgroupPeak and CgroupKills are the counters of the job's cgroup, as far as the report accounts for them.
	CgroupPeak  int64 `json:"cgroup_peak_bytes"`
	CgroupKills int64 `json:"cgroup_oom_kills"`
	// Gaps are those of the report's that will stay, and LargeGap says that one of them rules out a suggestion.
	Gaps     []string `json:"gaps"`
	LargeGap bool     `json:"large_gap"`
}

// Job says whose job a record is of. What the controller has not told the recorder is empty.
type Job struct {
	// Number is the job's own number, by which cgroups know it.
	Number string `json:"number"`
	// ID is Number, or 81723_5 for a task of an array, or 81723+1 for a component of a heterogeneous job.
	ID      string `json:"id"`
	Cluster string `json:"cluster"`
	// Submitted tells apart the jobs that have had one number, and the runs of a job that was requeued. Restarts counts those runs.
	Submitted time.Time `json:"submitted"`
	Restarts  int       `json:"restarts"`
	Name      string    `json:"name"`
	UID       int       `json:"uid"`
	User      string    `json:"user"`
	Account   string    `json:"account"`
	Partition string    `json:"partition"`
	// Nodes is the host list of the job, or of the component.
	Nodes string `json:"nodes"`
	// Private says that Slurm's PrivateData hides jobs, so that only the owner and root may read the record.
	Private bool `json:"private"`
}

// Growth is how much one part of a job's memory, or the processes of one name, grew over some seconds.
type Growth struct {
	What    string  `json:"what"`
	From    int64   `json:"from_bytes"`
	To      int64   `json:"to_bytes"`
	Seconds float64 `json:"seconds"`
}

// Leftover identifies a file in /dev/shm or a System V segment, well enough to tell it from a later one of the same name or id.
type Leftover struct {
	// Path is empty for a System V segment, and SysVID is nil for a file.
	Path    string    `json:"path,omitempty"`
	Inode   uint64    `json:"inode,omitempty"`
	SysVID  *int      `json:"sysv_id,omitempty"`
	Created time.Time `json:"created"`
	// Modified is when a file was last written, or a segment last attached.
	Modified time.Time `json:"modified,omitzero"`
	Bytes    int64     `json:"bytes"`
}
