// Package accounting measures the memory that a job really uses, counting shared memory once.
// It reads /proc and cgroups, needs no privilege for the caller's own processes, and works on any program.
//
// A job has two figures, because a fair share is no basis for a limit: it doubles when a neighbour exits.
//
//	total = PSS outside segments + each segment's resident bytes / the jobs that hold it + private hugetlb + page tables
//	need  = the same with every segment whole, plus swap, minus clean file pages
//
// A segment is a memfd, a file on tmpfs or hugetlbfs, a System V segment or a shared anonymous mapping.
// It counts whether it is mapped or only held open.
//
// Measuring takes two steps. A [Collector] reads the kernel's figures into a [Sample], and [Derive], which reads
// nothing, turns a sample into a [Report]. [Self] takes both for the caller's own job.
package accounting
