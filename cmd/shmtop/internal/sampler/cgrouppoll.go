package sampler

import (
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/procfile"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// CgroupPoller polls a job that has a cgroup to itself, from outside the job. It must be closed.
type CgroupPoller struct {
	*cgroup.Meter
	poller Poller
}

// NewCgroupPoller returns a poller that knows none of the cgroup's processes yet.
func NewCgroupPoller(group cgroup.Group) *CgroupPoller {
	meter := group.Meter()
	return &CgroupPoller{meter, Poller{meter: meter, members: map[int]*member{}, buffer: make(procfile.Buffer, 2*size.KiB)}}
}

// List finds the processes that have entered the cgroup. It costs several polls.
func (c *CgroupPoller) List() {
	for _, pid := range c.SubtreePIDs() {
		c.poller.add(pid, true)
	}
}

// Read polls the cgroup, and the processes that List has found.
func (c *CgroupPoller) Read() peak.Poll {
	return peak.Poll{Usage: c.poller.usage(), Processes: c.poller.readMembers()}
}
