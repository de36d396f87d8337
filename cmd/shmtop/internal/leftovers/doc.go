// Package leftovers ties files in /dev/shm and System V segments to the Slurm job that left them, and removes them.
//
// The kernel does not say which process created a file, and a job may create, close and leave one between two samples.
// But the kernel does charge each page to the cgroup that first touched it, and the pages of a removed cgroup stay in
// the counter of its parent. So the rise of the parent's shmem, less that of its living children, is what an ended job
// has left (charge.go). A [Tracker] gathers that figure and what the job's user created during the run (tracker.go),
// and the job gets the objects without which the figure cannot be explained (evidence.go). Whatever the evidence leaves
// in doubt is not tied to the job.
//
// A [Cleaner] finds an ended job's records (clean.go), and removes each object that is unchanged and unused (remove.go).
package leftovers
