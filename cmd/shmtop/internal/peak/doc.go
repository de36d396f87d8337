// Package peak computes the peak memory of one job on one node. It does no I/O: package watch takes the readings and
// gives them to a [Tracker], and package report prints the resulting [Peak].
//
// The figure that is tracked is the job's need: the memory that the kernel charges to the job and cannot reclaim.
//
// # The readings
//
// A sample is a full scan of the job by package accounting. It says exactly what the memory is made of, but it walks
// page tables, so it is too slow to catch every spike. A poll reads only counters: the cgroup's usage, and each
// process's /proc/PID/status. Polls are cheap and frequent, but they need the latest sample to interpret them.
// The kernel's high-water marks (the cgroup's peak, VmHWM and the maximum RSS from wait4) show spikes that came and
// went between two polls.
//
// # The steps
//
//  1. [Tracker.AddSample] keeps the largest sample, and makes the new sample the baseline for later polls.
//  2. [Tracker.AddPoll] estimates the present need, and keeps the highest estimate. If the job has a cgroup to itself,
//     the need is that cgroup's unreclaimable charge (cgroup.go). Otherwise it is the latest sample plus the growth of
//     the processes' anonymous RSS (processes.go), corrected by the counters of the cgroup that the job shares with
//     other processes (enclosing.go).
//  3. AddPoll also turns a high-water mark that has risen since the previous poll into an estimate of that spike.
//  4. [Tracker.IsGrowing] and [Tracker.WantsSample] tell the caller to poll faster, or to take a sample now.
//  5. [Tracker.AddExit] adds a spike that only the maximum RSS of an ended process shows.
//  6. [Tracker.Peak] chooses among the largest sample, the highest poll and the highest spike, in that order of
//     preference. It adds a tolerance to a figure that is not exact, so that the result errs high.
package peak
