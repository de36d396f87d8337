package accounting

import (
	"regexp"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/proctree"
)

// The names of the daemons of PBS and Torque, Grid Engine, LSF and HTCondor.
var (
	// nodeDaemons start the jobs of a node, each in a child of its own. LSF's res starts the tasks of a parallel job.
	nodeDaemons = []string{"pbs_mom", "sge_execd", "sbatchd", "res", "condor_startd"}
	// jobDaemons run beside one job, as root or as the scheduler's own user. A fork of a node daemon does the same.
	jobDaemons = []string{"sge_shepherd", "condor_starter"}
)

// schedulerUnits are the usual systemd units of the node daemons. They are never jobs, even if the daemon is hidden.
const schedulerUnits = `pbs|pbs_mom|pbs_jobs|pbspro|torque-mom|gridengine-exec|sgeexecd[^@]*|sge_execd|lsfd|lsfd-sbatchd|condor`

// schedulerCgroup matches the cgroup that a scheduler makes for one job, which need not have a limit.
var schedulerCgroup = regexp.MustCompile(`^(.*?/(?:` +
	`(?:[^/]+\.service/jobid|pbspro|torque)/\d[^/]*|pbspro\.slice/pbspro-[^/]+\.slice|` +
	`(?i:[aosu]ge|ocs)/\d+\.\d+|` +
	`lsf/[^/]+/job\.\d[^/]*|` +
	`condor_[^/]*slot\d[^/]*))(?:/|$)`)

func isSchedulerDaemon(p *ProcessSample) bool {
	if p.Name == "res" && p.UID != 0 { // the user's own res, or an unrelated program with the same short name
		return false
	}
	return slices.Contains(nodeDaemons, p.Name) || slices.Contains(jobDaemons, p.Name)
}

// markScheduled marks the processes in the jobs of schedulers other than Slurm. If root's node daemon runs in a unit or
// in a cgroup with a limit, that cgroup stops counting as a job, since it would merge all the jobs of the node.
func (s *scan) markScheduled(processes []*process) {
	var daemons []*process
	shared := map[string]bool{}
	for _, p := range processes {
		if !s.isNodeDaemon(p) {
			continue
		}
		daemons = append(daemons, p)
		// Only root's daemon runs other users' jobs. Checking the uid also keeps a user from dissolving a job by giving
		// a process the name of a daemon.
		if kind := kindOf(p.CgroupJob); p.UID == 0 && (kind == UnitJob || kind == CgroupJob && !p.place.scheduled) {
			shared[p.CgroupJob] = true
		}
	}
	proctree.Walk(processes, daemons, (*process).ids, func(_, child *process) bool {
		child.Scheduled = true
		return true
	})
	for _, p := range processes {
		p.Scheduled = p.Scheduled || p.place.scheduled
		if shared[p.CgroupJob] {
			p.CgroupJob = ""
		}
	}
}

// isNodeDaemon reports whether p is a scheduler's node daemon itself, rather than a fork of it that runs one job.
func (s *scan) isNodeDaemon(p *process) bool {
	if !slices.Contains(nodeDaemons, p.Name) || !isSchedulerDaemon(&p.ProcessSample) {
		return false
	}
	parent := s.byPID[p.Parent]
	return parent == nil || !slices.Contains(nodeDaemons, parent.Name)
}
