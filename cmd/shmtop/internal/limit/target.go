package limit

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

// target is the cgroup to limit.
type target struct {
	group cgroup.Group
	kind  accounting.JobKind // the kind of the job that the user named
	job   accounting.Job     // everything in the cgroup, as one job
}

// held returns the memory that the kernel cannot reclaim. It includes swap, because swapped pages must be able to come
// back.
func (t target) held() int64 {
	return *t.job.Cgroup.Unreclaimable + *cmp.Or(t.job.Cgroup.Swap, new(int64))
}

// findTarget returns the cgroup of the job in scope. It fails unless the job has that cgroup to itself.
func findTarget(collector *accounting.Collector, scope accounting.Scope) (target, error) {
	var failure error
	read := func(scope accounting.Scope) (job accounting.Job) {
		sample, err := collector.Collect(scope)
		if err == nil {
			if jobs := accounting.Derive(sample).Jobs; len(jobs) == 1 {
				return jobs[0]
			}
			err = accounting.ErrNoJob
		}
		failure = cmp.Or(failure, err)
		return job
	}
	named := read(scope.CgroupsOnly())
	switch {
	case failure != nil:
		return target{}, failure
	case named.Cgroup == nil:
		return target{}, notAlone(named)
	case named.Cgroup.Path == "/":
		return target{}, errors.New("the root cgroup holds every process, and takes no limit from here: name a job's cgroup")
	}

	// Processes start and end meanwhile. A process is proven to be outside the job only if it is in the cgroup both
	// before and after the job's processes are listed.
	whole := accounting.InCgroup(named.Cgroup.Path)
	before, members, after := read(whole.CgroupsOnly()), read(scope.CgroupsOnly()), read(whole.Alone())
	if failure != nil {
		return target{}, failure
	}
	earlier, ours := pids(before), pids(members)
	for pid := range pids(after) {
		if earlier[pid] && !ours[pid] {
			return target{}, notAlone(named)
		}
	}
	if after.Cgroup == nil || after.Cgroup.Unreclaimable == nil {
		return target{}, fmt.Errorf("cgroup %s has no memory controller that can be read: on cgroup v2, "+
			"write +memory to cgroup.subtree_control in the cgroups above it", named.Cgroup.Path)
	}
	hierarchy := cgroup.Hierarchy{ProcRoot: collector.ProcRoot, CgroupRoot: collector.CgroupRoot}
	group, err := hierarchy.Lookup(named.Cgroup.Path)
	return target{group, named.Kind, after}, err
}

func notAlone(job accounting.Job) error {
	return fmt.Errorf("job %s has no memory cgroup to itself, and a limit would hit other processes too: "+
		"start it in one, as with systemd-run --scope, or use shmtop guard, which needs none", job.ID)
}

func pids(job accounting.Job) map[int]bool {
	set := make(map[int]bool, len(job.Processes))
	for _, p := range job.Processes {
		set[p.PID] = true
	}
	return set
}
