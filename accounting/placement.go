package accounting

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

// placement is what its cgroups say about a process.
type placement struct {
	// memory is the path of its memory cgroup.
	memory string
	// job is the ID of the job that a cgroup stands for, if any. A Slurm job's may still hold a SLUID.
	job string
	// jobCgroup is that job's memory cgroup. It is empty if only another controller of v1 knows the job.
	jobCgroup string
	// slurmCgroup is a Slurm job's cgroup in whichever hierarchy, and slurmNode the node that it names, if any.
	slurmCgroup, slurmNode string
	// scheduled says that job is a cgroup that a scheduler other than Slurm made for one job.
	scheduled bool
}

// Each pattern's first group is the job's cgroup, and the next that matches is its name.
var (
	slurmCgroup = regexp.MustCompile(`^(.*?/(?:slurm(?:_[^/]+)?/uid_\d+|[^/]*slurmstepd\.scope)/` +
		`(?:job_(\d+)|(s[0-9A-HJKMNP-TV-Z]{13})))(?:/|$)`)
	containerCgroup = regexp.MustCompile(`^(.*?/(?:` +
		`(?:(?:docker|libpod|crio|cri-containerd|nerdctl)-|[^/]*:)?([0-9a-f]{12})[0-9a-f]{52}(?:\.scope)?|` +
		`lxc(?:\.payload[./]|/)([^/]+)|systemd-nspawn@([^/]+)\.service))(?:/|$)`)
	unitCgroup = regexp.MustCompile(`^(.*/([^/]+\.(?:service|scope)))(?:/|$)`)
)

// slurmNodeName matches the cgroup of a job under a Slurm that was built to run several nodes on one host.
var slurmNodeName = regexp.MustCompile(`/(?:slurm_([^/]+)/uid_\d+|([^/]+)_slurmstepd\.scope)/[^/]+$`)

// userManager matches a cgroup below a user's own systemd, where names need not differ from other users'.
var userManager = regexp.MustCompile(`/user@(\d+)\.service/`)

// hostUnit matches the units in which people and schedulers start commands that have nothing to do with each other.
var hostUnit = regexp.MustCompile(`^unit:(?:` +
	`(?:init|(?:session|app|vte-spawn|tmux-spawn|ptyxis-spawn|kitty)-.*|.*slurmstepd)\.scope|` +
	`(?:user|sshd?|(?:serial-|console-|container-)?getty|crond?|atd|slurmd|gnome-terminal-server|app-.*|` +
	schedulerUnits + `)(?:@.*)?\.service` +
	`)$`)

// locate finds a process's placement.
func (r *reader) locate(p *process) {
	text, _ := r.readFile(p, "cgroup", len(r.buffer)) // a kernel may have no cgroups
	if p.place = r.placements[string(text)]; p.place == nil {
		p.place = newPlacement(cgroup.ParseMembership(string(text)))
		if kind := kindOf(p.place.job); kind != SlurmJob && kind != ContainerJob {
			r.placeByCgroup(p.place)
		}
		r.placements[string(text)] = p.place
	}
}

// newPlacement finds the job that the names of a process's cgroups stand for.
func newPlacement(membership cgroup.Membership) *placement {
	place := placement{memory: membership.Memory()}
	for _, rule := range []struct {
		kind    JobKind
		pattern *regexp.Regexp
	}{{SlurmJob, slurmCgroup}, {ContainerJob, containerCgroup}, {UnitJob, unitCgroup}} {
		for _, candidate := range append([]string{place.memory}, membership.Paths...) {
			match := rule.pattern.FindStringSubmatch(candidate)
			if match == nil {
				continue
			}
			if name := strings.Join(match[2:], ""); !hostUnit.MatchString(jobID(rule.kind, name)) {
				chosen := rule.kind == UnitJob || rule.kind == ContainerJob && match[2] == "" // rather than a random ID
				if user := userManager.FindStringSubmatch(match[1]); user != nil && chosen {
					name = user[1] + "/" + name
				}
				place.job = jobID(rule.kind, name)
				if within(place.memory, match[1]) {
					place.jobCgroup = match[1]
				}
			}
			if rule.kind == SlurmJob {
				place.slurmCgroup = match[1]
				if node := slurmNodeName.FindStringSubmatch(match[1]); node != nil {
					place.slurmNode = node[1] + node[2]
				}
			}
			return &place
		}
	}
	return &place
}

// placeByCgroup takes another scheduler's cgroup for a job, or else the nearest with a limit of its own, if that lies
// below any that systemd made. That is how unknown schedulers, and people, confine a job.
func (s *scan) placeByCgroup(place *placement) {
	if match := schedulerCgroup.FindStringSubmatch(place.memory); match != nil {
		place.job, place.jobCgroup, place.scheduled = jobID(CgroupJob, match[1]), match[1], true
		return
	}
	own, err := s.cgroups.Group(place.memory)
	if err != nil {
		return
	}
	for _, group := range own.Lineage() {
		if group.Path == "/" || slices.Contains([]string{".slice", ".service", ".scope"}, path.Ext(group.Path)) {
			return
		}
		if group.Limit() != cgroup.Unlimited {
			place.job, place.jobCgroup = jobID(CgroupJob, group.Path), group.Path
			return
		}
	}
}

// within reports whether a cgroup is top or lies below it.
func within(cgroupPath, top string) bool {
	rest, ok := strings.CutPrefix(cgroupPath, strings.TrimSuffix(top, "/"))
	return ok && (rest == "" || rest[0] == '/') && !strings.HasPrefix(rest+"/", "/../")
}
