// Package accounting measures the memory that a job really uses, counting shared memory once.
// It reads /proc and cgroups, needs no privilege for the caller's own processes, and works on any program.
//
// A job has three figures:
//
//   - Need is what the kernel would charge to the job and could not reclaim. Base limits on it.
//   - Total is its fair share of the node, which adds up over jobs but doubles when another job that shares
//     its memory exits.
//   - Attributed is the part that is certainly its own, and so a reason to stop it.
//
// A segment is one piece of shared memory: a memfd, a file on tmpfs or hugetlbfs, a System V segment or a shared
// anonymous mapping. A process holds a segment if it maps the segment or has it open.
//
// The files under /proc/PID show a process's private memory, its sockets and the segments that it holds. Other memory,
// such as a closed file in a tmpfs, is held by no process and appears only in the kernel's counters. A job with a
// cgroup of its own gets that memory from the cgroup's counters. For a job without one, see [Scope.WithGrowth].
//
// Measuring takes two steps. A [Collector] reads the kernel's figures into a [Sample]. Then [Derive], which reads
// nothing, turns the sample into a [Report]. [Self] takes both steps for the caller's own job.
package accounting
