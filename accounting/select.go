package accounting

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
)

var (
	slurmJobNumber  = regexp.MustCompile(`^\d+$`)
	slurmstepdTitle = regexp.MustCompile(`^\S*slurmstepd\S* .*\[(\d+)\.[^\]]*\]\s*$`)
)

// resolve returns the scope in canonical form. A bare Slurm job number becomes a job ID, and a cgroup's job ID or
// directory becomes the cgroup's path.
func (s *scan) resolve(scope Scope) (Scope, error) {
	if scope.kind == jobOfProcess {
		scope.root = s.self
	}
	if scope.kind == jobByID {
		scope.name = strings.TrimSpace(scope.name)
		if slurmJobNumber.MatchString(scope.name) {
			scope.name = jobID(SlurmJob, scope.name)
		} else if cgroupPath, ok := strings.CutPrefix(scope.name, jobID(CgroupJob, "")); ok {
			scope.kind, scope.name = oneCgroup, cgroupPath
		}
	}
	if scope.kind != oneCgroup {
		return scope, nil
	}
	group, err := s.cgroups.Lookup(scope.name)
	if err != nil {
		return scope, fmt.Errorf("cgroup %q: %w", scope.name, ErrNoCgroup)
	}
	scope.name = group.Path
	return scope, nil
}

// assignScope gives every process its job, and marks the processes outside the scope as bystanders.
func (s *scan) assignScope(processes []*process, scope Scope, owners *slurmOwners) {
	// If the caller itself runs in a cgroup that is a job only because it has a limit, that cgroup is more like a
	// container than a job. The processes in it are grouped as if it were not there.
	callersJob := ""
	if self := s.byPID[s.self]; self != nil && scope.kind != jobOfProcess && kindOf(self.place.job) == CgroupJob {
		callersJob = self.place.job
	}
	if scope.kind == slurmJobs {
		s.dropForgeableIDs(processes)
	}
	numbered := numberSLUIDs(processes)
	samples := make([]*ProcessSample, len(processes))
	for i, p := range processes {
		samples[i] = &p.ProcessSample
		if p.place.job != callersJob {
			p.CgroupJob = cmp.Or(numbered[p.place.job], p.place.job)
		}
		p.SlurmDaemon = s.isSlurmDaemon(p)
		s.readLaunchers(p)
		switch {
		case scope.kind == oneTree && !p.Bystander:
			p.Job = treeID(scope.root)
		case scope.kind == oneCgroup && within(p.place.memory, scope.name):
			p.Job = jobID(CgroupJob, scope.name)
		case scope.kind == oneCgroup, scope.kind == slurmJobs && kindOf(p.CgroupJob) != SlurmJob:
			p.Bystander = true
		case scope.kind == slurmJobs && p.place.slurmNode != "":
			p.CgroupJob += "@" + p.place.slurmNode
		}
	}
	s.markScheduled(processes)
	jobs := assignJobs(samples)
	wanted := scope.name
	if scope.kind == jobOfProcess {
		wanted = jobs[scope.root]
	}
	members := map[string][]*ProcessSample{}
	for _, p := range samples {
		p.Job = jobs[p.PID]
		p.Bystander = p.Bystander || (scope.kind == jobByID || scope.kind == jobOfProcess) && p.Job != wanted
		members[p.Job] = append(members[p.Job], p)
	}
	owners.mark(s, members, scope)
	for _, job := range members {
		if scope.oneUser && mainProcess(job).jobUID() != scope.uid {
			for _, p := range job {
				p.Bystander = true
			}
		}
	}
}

// numberSLUIDs maps the job IDs that hold a SLUID to IDs that hold the job number. The number comes from the process
// title of the job's slurmstepd. Only if slurmstepd is hidden is a task's SLURM_JOB_ID used.
func numberSLUIDs(processes []*process) map[string]string {
	ids := map[string]string{}
	for _, p := range processes {
		if !strings.HasPrefix(p.place.job, jobID(SlurmJob, "s")) {
			continue
		}
		if title := slurmstepdTitle.FindStringSubmatch(p.Command); title != nil && path.Base(p.place.memory) == "slurm" {
			ids[p.place.job] = jobID(SlurmJob, title[1])
		} else if ids[p.place.job] == "" && slurmJobNumber.MatchString(p.slurmJobID) {
			ids[p.place.job] = jobID(SlurmJob, p.slurmJobID)
		}
	}
	return ids
}

// dropForgeableIDs discards the Slurm job IDs that a user could have forged in order to pass memory off as another
// job's: those from the environment, and those from a cgroup that root did not make.
func (s *scan) dropForgeableIDs(processes []*process) {
	checked := map[*placement]bool{}
	for _, p := range processes {
		p.slurmJobID = ""
		if !checked[p.place] && kindOf(p.place.job) == SlurmJob && !s.madeByRoot(p.place) {
			p.place.job = ""
		}
		checked[p.place] = true
	}
}

// madeByRoot reports whether a Slurm job's cgroup lies in a directory in which only root makes cgroups.
func (s *scan) madeByRoot(place *placement) bool {
	if place.jobCgroup == "" { // the cgroup is in another hierarchy of v1, whose top directory belongs to root
		return strings.HasPrefix(place.slurmCgroup, "/slurm")
	}
	return s.cgroupOwner(path.Dir(place.jobCgroup)) == 0
}

// isSlurmDaemon recognizes slurmd, slurmstepd, and the sleep that slurmstepd runs to keep a job's extern step alive.
func (s *scan) isSlurmDaemon(p *process) bool {
	if p.UID != 0 {
		return false
	}
	parent := s.byPID[p.Parent]
	return p.Name == "slurmd" || p.Name == "slurmstepd" ||
		p.Name == "sleep" && parent != nil && parent.Name == "slurmstepd"
}

// readLaunchers sets Executable in a rank's ancestors, up to the first that is not the launch command.
func (s *scan) readLaunchers(rank *process) {
	if rank.LaunchID == "" {
		return
	}
	for p := s.byPID[rank.Parent]; p != nil && p.Executable == ""; p = s.byPID[p.Parent] {
		p.Executable, _ = os.Readlink(s.path(p, "exe")) // not shown to other users
		if !isLauncher(&p.ProcessSample) {
			return
		}
	}
}

// jobCgroups returns, by job ID, the cgroup path of each job in scope that has a cgroup of its own. That is the cgroup
// that defines the job, or else a cgroup that holds all of the job's processes and no others.
func (s *scan) jobCgroups(processes []*process, scope Scope) map[string]string {
	if scope.kind == oneCgroup {
		return map[string]string{jobID(CgroupJob, scope.name): scope.name}
	}
	if scope.kind == oneTree && scope.alone { // the processes outside the tree were not read
		return nil
	}
	members := map[string][]*process{}
	population := map[string]int{} // the number of processes in and below each cgroup
	for _, p := range processes {
		for above := p.place.memory; len(above) > 1; above = path.Dir(above) {
			population[above]++
		}
		if !p.Bystander {
			members[p.Job] = append(members[p.Job], p)
		}
	}
	paths := map[string]string{}
	for job, inJob := range members {
		defining := slices.IndexFunc(inJob, func(p *process) bool { return p.CgroupJob == job && p.place.jobCgroup != "" })
		if defining >= 0 {
			paths[job] = inJob[defining].place.jobCgroup
			continue
		}
		top := inJob[0].place.memory
		for _, p := range inJob {
			for len(top) > 1 && !within(p.place.memory, top) {
				top = path.Dir(top)
			}
		}
		if population[top] == len(inJob) {
			paths[job] = top
		}
	}
	return paths
}

// check returns an error if the sample lacks the job that was asked for. A cgroup without processes is still a job, and
// check records it in sample.EmptyJob.
func (s Scope) check(sample *Sample) error {
	switch {
	case slices.ContainsFunc(sample.Processes, func(p ProcessSample) bool { return !p.Bystander }):
		return nil
	case s.kind == wholeNode, s.kind == slurmJobs, s.withoutRoot:
		return nil
	case s.kind == oneCgroup && !s.oneUser: // an empty cgroup is still charged for what its processes left behind
		sample.EmptyJob = jobID(CgroupJob, s.name)
		return nil
	}
	owned := ""
	if s.oneUser {
		owned = fmt.Sprintf(" of uid %d", s.uid)
	}
	if s.kind == jobByID || s.kind == oneCgroup {
		return fmt.Errorf("job %q%s: %w", s.name, owned, ErrNoJob)
	}
	return fmt.Errorf("pid %d%s: %w", s.root, owned, ErrNoProcess)
}
