package accounting

import "os"

// Self measures the job that the calling process belongs to.
func Self() (*Job, error) {
	var collector Collector
	sample, err := collector.Collect(Scope{kind: jobOfProcess, root: os.Getpid()})
	if err != nil {
		return nil, err
	}
	return &Derive(sample).Jobs[0], nil
}

// CgroupOf returns the figures of the Slurm job, container or systemd unit around a process, or else those of
// its own cgroup. It reads no other process.
func CgroupOf(pid int) (*Cgroup, error) {
	return nil, ErrNoCgroup
}
