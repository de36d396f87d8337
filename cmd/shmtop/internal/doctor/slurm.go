package doctor

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

const (
	gatherType   = "JobAcctGatherType"
	gatherParams = "JobAcctGatherParams"
)

// findings checks Slurm's settings for a node with the given version of cgroups. The version is 0 if the node has none.
func (s *slurmConfig) findings(cgroups cgroup.Version) []Finding {
	if s.has("CgroupPlugin", "v1") {
		cgroups = cgroup.V1
	} else if s.has("CgroupPlugin", "v2") {
		cgroups = cgroup.V2
	}
	findings := []Finding{s.reporting(cgroups), s.enforcement(cgroups)}
	if s.has(gatherParams, "UsePss") && s.has(gatherParams, "NoShared") {
		findings = append(findings, Finding{
			Topic: "gatherer", Level: Problem, Text: "UsePss and NoShared exclude each other: Slurm will not start with both.",
			Fix: []string{s.edited(gatherParams, "UsePss", "NoShared")},
		})
	} else if s.has(gatherType, "cgroup") && (s.has(gatherParams, "UsePss") || s.has(gatherParams, "NoShared")) {
		findings = append(findings, Finding{Topic: "gatherer", Level: Note, Text: "UsePss and NoShared have no effect with jobacct_gather/cgroup."})
	}
	allowed, _ := strconv.ParseFloat(strings.TrimSuffix(s.settings["allowedramspace"], "%"), 64) // unset is 100
	if s.constrains() && cgroups == cgroup.V2 && allowed > 100 {
		findings = append(findings, Finding{
			Topic: "throttling", Level: Problem, Fix: []string{"cgroup.conf: AllowedRAMSpace=100"},
			Text: fmt.Sprintf("With AllowedRAMSpace=%g, a job past its allocation is held at memory.high. "+
				"Without swap, shared memory cannot be reclaimed, so the job crawls until its time is up.", allowed),
		})
	}
	return findings
}

// polled returns how the figure that Slurm's jobacct_gather plugin polls counts shared memory, and the reason.
func (s *slurmConfig) polled(cgroups cgroup.Version) (Count, string) {
	switch linux := s.has(gatherType, "linux"); {
	case linux && s.has(gatherParams, "UsePss"):
		return Once, "jobacct_gather/linux with UsePss adds up PSS, which misses only pages that nobody has mapped, hugetlb and swap"
	case linux && s.has(gatherParams, "NoShared"):
		return NotAtAll, "jobacct_gather/linux with NoShared leaves out every shared page"
	case linux:
		return NTimes, "jobacct_gather/linux adds up the RSS of a job's N processes"
	case !s.gathers():
		return NotAtAll, "no JobAcctGatherType is set, so Slurm measures no memory"
	case !s.has(gatherType, "cgroup"):
		return Unknown, "shmtop does not know " + strings.Join(s.list(gatherType), ",")
	case cgroups == cgroup.V1:
		return NotAtAll, "on cgroup v1, jobacct_gather/cgroup polls total_rss, which is anonymous memory alone"
	case cgroups != cgroup.V2:
		return Unknown, "jobacct_gather/cgroup needs a memory cgroup, and none is visible here; run this on a compute node"
	case s.version == nil:
		return Unknown, "on cgroup v2, jobacct_gather/cgroup counts it once from Slurm 23.11 and not at all before; give --slurm-version"
	case s.countsCache(cgroups):
		return Once, "jobacct_gather/cgroup reads memory.current, which has the page cache in it too"
	case s.version.atLeast(23, 11):
		return Once, "jobacct_gather/cgroup with no_file_cache reads memory.current less the page cache"
	case s.version.atLeast(23, 2, 6):
		return NotAtAll, "before Slurm 23.11, jobacct_gather/cgroup reads anonymous memory alone"
	}
	return NotAtAll, "before Slurm 23.11, jobacct_gather/cgroup reads anonymous memory alone, and up to 23.02.5 it counts huge pages twice"
}

func (s *slurmConfig) gathers() bool {
	return len(s.list(gatherType)) > 0 && !s.has(gatherType, "none")
}

func (s *slurmConfig) countsCache(cgroups cgroup.Version) bool {
	return s.has(gatherType, "cgroup") && cgroups == cgroup.V2 && s.version.atLeast(23, 11) &&
		(!s.version.atLeast(25, 11) || !s.has(gatherParams, "no_file_cache"))
}

// asksToConstrain reports whether cgroup.conf asks for a memory limit. A limit on swap implies a limit on RAM.
func (s *slurmConfig) asksToConstrain() bool {
	return s.enabled("ConstrainRAMSpace") || s.enabled("ConstrainSwapSpace")
}

// constrains reports whether Slurm really sets a memory limit on a job's cgroup.
func (s *slurmConfig) constrains() bool {
	return s.asksToConstrain() && s.has("TaskPlugin", "cgroup") && !s.has("CgroupPlugin", "disabled")
}

// reporting says how sstat and sacct count shared memory.
func (s *slurmConfig) reporting(cgroups cgroup.Version) Finding {
	count, why := s.polled(cgroups)
	if s.has(gatherType, "cgroup") && cgroups == cgroup.V1 {
		if s.version.atLeast(24, 11) {
			count, why = Once, "jobacct_gather/cgroup takes MaxRSS from memory.max_usage_in_bytes, which has the page cache in it too"
		} else if s.version == nil {
			count, why = Unknown, "on cgroup v1, MaxRSS counts it once from Slurm 24.11 and not at all before; give --slurm-version"
		}
	}
	f := newFinding("reporting", count, "in sstat and sacct", why+".")
	switch {
	case count == Once:
		f.Text += " MaxRSS is still the largest task's, not the job's."
	case count != Unknown:
		if !s.has(gatherType, "linux") {
			f.Fix = []string{"slurm.conf: JobAcctGatherType=jobacct_gather/linux"}
		}
		f.Fix = append(f.Fix, s.edited(gatherParams, "UsePss", "NoShared"))
	}
	return f
}

// enforcement says how shared memory counts against a job's allocation.
func (s *slurmConfig) enforcement(cgroups cgroup.Version) Finding {
	const where = "against a job's --mem"
	count, why := s.polled(cgroups)
	polls := s.has(gatherParams, "OverMemoryKill") && s.gathers()
	why = "OverMemoryKill acts on the polled figure, and " + why + "."
	var f Finding
	switch {
	case polls && count == NTimes:
		f = newFinding("enforcement", NTimes, where, why+" Jobs that fit are killed.")
		f.Fix = []string{s.edited(gatherParams, "UsePss", "NoShared")}
		return f
	case polls && s.countsCache(cgroups):
		f = newFinding("enforcement", Once, where, why+" A job can be killed for reading files.")
		f.Level, f.Fix = Problem, []string{"slurm.conf: remove OverMemoryKill from " + gatherParams}
	case polls && (count == Unknown || !s.constrains()):
		f = newFinding("enforcement", count, where, why)
	case s.constrains():
		return newFinding("enforcement", Once, where, "task/cgroup has the kernel enforce it, which charges each page once.")
	case s.asksToConstrain():
		f = newFinding("enforcement", NotAtAll, where, "cgroup.conf asks for a limit, but without the task/cgroup plugin and cgroups nothing sets one.")
	default:
		f = newFinding("enforcement", NotAtAll, where, "nothing enforces it, so one job can take the whole node. "+
			"Where cgroups cannot be used, run shmtop guard --slurm.")
	}
	if f.Level == Problem {
		f.Fix = append(f.Fix, s.stepsToConstrain()...)
	}
	return f
}

func (s *slurmConfig) stepsToConstrain() (steps []string) {
	if !s.has("TaskPlugin", "cgroup") {
		steps = append(steps, s.edited("TaskPlugin", "task/cgroup", "task/none", "none"))
	}
	if s.has("CgroupPlugin", "disabled") {
		steps = append(steps, "cgroup.conf: CgroupPlugin=autodetect")
	}
	if !s.asksToConstrain() {
		steps = append(steps, "cgroup.conf: ConstrainRAMSpace=yes")
	}
	return steps
}

func newFinding(topic string, count Count, where, why string) Finding {
	f := Finding{Topic: topic, Level: Problem, Counted: count, Text: fmt.Sprintf("Shared memory is counted %s %s: %s", count, where, why)}
	switch count {
	case Once:
		f.Level = OK
	case NotAtAll:
		f.Text = fmt.Sprintf("Shared memory is not counted at all %s: %s", where, why)
	case Unknown:
		f.Level, f.Text = Note, fmt.Sprintf("It is not known how shared memory is counted %s: %s", where, why)
	}
	return f
}
