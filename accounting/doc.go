// Package accounting measures the memory that a job really uses, counting shared memory once.
// It reads /proc and cgroups, needs no privilege for the caller's own processes, and works on any program.
//
// A job has three figures:
//
//   - Need is what the kernel would charge to the job and could not reclaim. Base limits on it.
//   - Total is its fair share of the node, which adds up over jobs but doubles when a neighbour exits.
//   - Attributed is the part that is certainly its own, and so a reason to stop it.
//
// Processes show their private memory, their sockets and the segments that they map or hold open. A segment is a memfd,
// a file on tmpfs or hugetlbfs, a System V segment or a shared anonymous mapping. The rest, such as closed files in a
// tmpfs, shows only in the kernel's counters: those of the job's own cgroup, or see [Scope.WithGrowth].
//
// Measuring takes two steps. A [Collector] reads the kernel's figures into a [Sample], and [Derive], which reads
// nothing, turns a sample into a [Report]. [Self] takes both for the caller's own job.
package accounting
