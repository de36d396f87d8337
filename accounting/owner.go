package accounting

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A scan waits squeueTimeout for Slurm's controller. After a failure, no scan runs squeue for squeueRetryDelay.
const (
	squeueTimeout    = 3 * time.Second
	squeueRetryDelay = time.Minute
)

var slurmUIDCgroup = regexp.MustCompile(`/uid_(\d+)/[^/]+$`)

// jobUID returns the owner of the job whose main process is p.
func (p *ProcessSample) jobUID() int {
	if p.SlurmOwner != nil {
		return *p.SlurmOwner
	}
	return p.UID
}

// slurmOwners finds the owner of a Slurm job in which only root has processes, as happens between two steps.
type slurmOwners struct {
	uids  map[string]int // by job ID, for the jobs of the last scan
	retry time.Time      // when squeue may be run again
}

// mark sets SlurmOwner in root's processes of the Slurm jobs in scope.
func (o *slurmOwners) mark(s *scan, members map[string][]*ProcessSample, scope Scope) {
	uids := map[string]int{}
	var idle []string
	for id, job := range members {
		if kindOf(id) != SlurmJob || job[0].Bystander {
			continue
		}
		first := mainProcess(job)
		uid, known := o.uids[id]
		if first.UID != 0 {
			uid, known = first.UID, true
		} else if !known {
			uid, known = s.ownerInCgroups(job)
		}
		if known {
			uids[id] = uid
		} else if first.SlurmDaemon {
			idle = append(idle, id)
		}
	}
	// A caller that enforces limits on all Slurm jobs must not wait for the controller. And a /proc that is not ours
	// may belong to another cluster.
	if s.ownPIDs && (scope.kind != slurmJobs || scope.oneUser) {
		maps.Copy(uids, o.query(idle))
	}
	o.uids = uids
	for id, uid := range uids {
		for _, p := range members[id] {
			if p.UID == 0 {
				p.SlurmOwner = &uid
			}
		}
	}
}

// ownerInCgroups finds a job's owner from its cgroups. On v1 the uid is in the cgroup's path. On v2, older versions of
// Slurm make the user the owner of each task's cgroup, including that of the sleep in the extern step.
func (s *scan) ownerInCgroups(job []*ProcessSample) (uid int, found bool) {
	for _, p := range job {
		place := s.byPID[p.PID].place
		if named, ok := ParseSlurmCgroup(place.slurmCgroup); ok && named.UID >= 0 {
			return named.UID, true
		}
		if uid := s.cgroupOwner(place.memory); uid > 0 && place.jobCgroup != "" {
			return uid, true
		}
	}
	return 0, false
}

// cgroupOwner returns the uid of a cgroup's directory, or -1 if the directory is not visible.
func (s *scan) cgroupOwner(cgroupPath string) int {
	group, err := s.cgroups.Group(cgroupPath)
	var status unix.Stat_t
	if err != nil || unix.Stat(group.Dir, &status) != nil {
		return -1
	}
	return int(status.Uid)
}

// query returns the owners of the given jobs, from one call of squeue. A job that the controller hides gets uid 0.
func (o *slurmOwners) query(ids []string) map[string]int {
	numbers := map[string]string{}
	for _, id := range ids {
		number, _, _ := strings.Cut(strings.TrimPrefix(id, jobID(SlurmJob, "")), "@")
		if slurmJobNumber.MatchString(number) {
			numbers[id] = number
		}
	}
	if len(numbers) == 0 || time.Now().Before(o.retry) {
		return nil
	}
	byNumber, err := squeueOwners(slices.Sorted(maps.Values(numbers)))
	if err != nil {
		o.retry = time.Now().Add(squeueRetryDelay)
		return nil
	}
	uids := map[string]int{}
	for id, number := range numbers {
		uids[id] = byNumber[number]
	}
	return uids
}

// squeueOwners runs squeue, and returns the owners' uids by job number.
func squeueOwners(numbers []string) (map[string]int, error) {
	ctx, cancel := context.WithTimeout(context.Background(), squeueTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, "squeue", "--noheader", "--all", "--states=all", "--format=%A %U",
		"--jobs="+strings.Join(numbers, ","))
	// The caller's defaults for squeue could hide the jobs.
	command.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "SQUEUE_") || strings.HasPrefix(variable, "SLURM_CLUSTERS=")
	})
	command.WaitDelay = 100 * time.Millisecond // a wrapper's child may hold the pipe open
	output, err := command.Output()
	uids := map[string]int{}
	for line := range strings.Lines(string(output)) {
		var number string
		var uid int
		if _, err := fmt.Sscan(line, &number, &uid); err == nil {
			uids[number] = uid
		}
	}
	return uids, err
}
