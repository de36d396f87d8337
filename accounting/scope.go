package accounting

import "errors"

// These errors are returned, wrapped, for a scope that names nothing.
var (
	ErrNoProcess = errors.New("no such process")
	ErrNoJob     = errors.New("no such job on this node")
	ErrNoCgroup  = errors.New("no such memory cgroup")
)

// Scope says which processes a scan measures. The zero value is the whole node.
type Scope struct {
	kind        scopeKind
	root        int    // of a tree, or the process whose job is wanted
	name        string // of a job or cgroup
	withoutRoot bool
	alone       bool
	growth      bool
	cgroupsOnly bool
	oneUser     bool
	uid         int
}

type scopeKind int

const (
	wholeNode scopeKind = iota
	oneTree
	oneCgroup
	jobByID
	jobOfProcess
	slurmJobs
)

// Node is every job on the node.
func Node() Scope { return Scope{} }

// Tree is a process and its descendants, as one job.
func Tree(pid int) Scope { return Scope{kind: oneTree, root: pid} }

// Descendants is [Tree] without the process itself, for a supervisor that measures what it started.
func Descendants(pid int) Scope { return Scope{kind: oneTree, root: pid, withoutRoot: true} }

// ByID is the job with a [Job.ID], or with a bare Slurm job number.
func ByID(id string) Scope { return Scope{kind: jobByID, name: id} }

// InCgroup is a cgroup and those below it, as one job. The path is as in /proc/PID/cgroup, or that of its directory.
func InCgroup(path string) Scope { return Scope{kind: oneCgroup, name: path} }

// SlurmJobs is every job in a cgroup that Slurm made, and no look-alike that a user could have made. Where the cgroup
// names its node, since one host may be several nodes, each node's part is a job with an ID like "slurm:123@n1".
func SlurmJobs() Scope { return Scope{kind: slurmJobs} }

// SlurmJobIn is the job of [SlurmJobs] that has the given memory cgroup. It implies [Scope.Alone]. A scan reads only
// the processes that the cgroup lists, so its cost does not depend on the node's other jobs.
func SlurmJobIn(cgroupPath string) Scope {
	return Scope{kind: slurmJobs, name: cgroupPath, alone: true}
}

// OfUser keeps only the jobs that a user owns.
func (s Scope) OfUser(uid int) Scope {
	s.oneUser, s.uid = true, uid
	return s
}

// Alone skips the search for other jobs that hold the scope's segments, which makes a scan much cheaper on a busy node.
// Need is unaffected, but Total then counts every segment whole.
func (s Scope) Alone() Scope {
	s.alone = true
	return s
}

// WithGrowth makes repeated scans of a tree find the memory that no process shows, such as closed files in a tmpfs.
//
// If the tree has a cgroup to itself, its need is at least that cgroup's unreclaimable charge. For [Descendants], a
// Slurm job's cgroup counts as the tree's own. Otherwise the tree gets the growth of the enclosing cgroup's counters
// since the collector's first scan, less what other processes account for. A supervisor should take that first scan
// before it starts its command.
//
// WithGrowth implies [Scope.Alone]. It has no effect on a scope that is not a tree.
func (s Scope) WithGrowth() Scope {
	s.growth = s.kind == oneTree && !s.cgroupsOnly
	s.alone = s.alone || s.growth
	return s
}

// CgroupsOnly skips the mappings of every process, since reading them can stall a very large process. Only [Job.Cgroup]
// and [Job.Attributed] then have figures.
func (s Scope) CgroupsOnly() Scope {
	s.cgroupsOnly, s.growth = true, false
	return s
}
