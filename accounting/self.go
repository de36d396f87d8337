package accounting

import (
	"cmp"
	"fmt"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

// Self measures the job that the calling process belongs to, on this node.
func Self() (*Job, error) {
	var collector Collector
	sample, err := collector.Collect(Scope{kind: jobOfProcess})
	if err != nil {
		return nil, err
	}
	return &Derive(sample).Jobs[0], nil
}

// OwnSlurmJob returns this node's part of the Slurm job that the calling process runs in.
// It reports false if no cgroup places the process in one.
func OwnSlurmJob() (Scope, bool) {
	place := newPlacement(cgroup.ReadMembership("/proc/self"))
	switch {
	case kindOf(place.job) != SlurmJob:
		return Scope{}, false
	case place.jobCgroup == "":
		return ByID(place.job), true
	default:
		return InCgroup(place.jobCgroup), true
	}
}

// CgroupOf returns the figures of the cgroup that stands for a process's job, such as its Slurm job or container,
// or else those of its own cgroup. It reads no other process.
func CgroupOf(pid int) (*Cgroup, error) {
	s, err := newScan(procfs.DefaultMountPoint, "")
	if err != nil {
		return nil, err
	}
	p := newProcess(pid)
	s.readers[0].readPlacement(p)
	s.readers[0].readIdentity(p)
	if p.gone {
		return nil, fmt.Errorf("pid %d: %w", pid, ErrNoProcess)
	}
	figures := s.readCgroup(cmp.Or(p.place.jobCgroup, p.place.memory))
	if figures == nil {
		return nil, fmt.Errorf("pid %d: %w", pid, ErrNoCgroup)
	}
	return figures, nil
}
