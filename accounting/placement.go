package accounting

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

// placement is what a process's cgroups say about its job. Processes in the same cgroups may share one placement.
type placement struct {
	// memory is the path of the process's memory cgroup.
	memory string
	// job is the ID of the job that one of the cgroups stands for, if any. For a Slurm job it may hold a SLUID, the
	// unique name that Slurm 26.05 uses in place of the job number; see numberSLUIDs.
	job string
	// jobCgroup is that job's memory cgroup. It is empty if the job has a cgroup only in another hierarchy of v1.
	jobCgroup string
	// slurmCgroup is a Slurm job's cgroup in any hierarchy. slurmNode is the node name in that path, if it has one.
	slurmCgroup, slurmNode string
	// scheduled says that job is a cgroup that a scheduler other than Slurm made for one job.
	scheduled bool
}

// In each pattern, the first group is the path of the job's cgroup, and the next group that matches is the job's name.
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

// SlurmCgroup is what the path of a Slurm job's cgroup says about the job.
type SlurmCgroup struct {
	// Number is empty if the path has a SLUID in its place, and Node is empty unless one host may be several nodes.
	Number, Node string
	// UID is the owner's, or -1 if the path does not have it.
	UID int
}

// ParseSlurmCgroup reports whether a path is like that of a Slurm job's own cgroup. Anyone who may create cgroups can
// imitate such a path.
func ParseSlurmCgroup(cgroupPath string) (SlurmCgroup, bool) {
	match := slurmCgroup.FindStringSubmatch(cgroupPath)
	if match == nil || match[1] != cgroupPath {
		return SlurmCgroup{}, false
	}
	job := SlurmCgroup{Number: match[2], UID: -1}
	if node := slurmNodeName.FindStringSubmatch(cgroupPath); node != nil {
		job.Node = node[1] + node[2]
	}
	if owner := slurmUIDCgroup.FindStringSubmatch(cgroupPath); owner != nil {
		job.UID, _ = strconv.Atoi(owner[1]) // the pattern matches only digits
	}
	return job, true
}

// userManager matches a cgroup below a user's own systemd instance. Two users may have the same names there.
var userManager = regexp.MustCompile(`/user@(\d+)\.service/`)

// hostUnit matches the systemd units that are not jobs, because people and schedulers start unrelated commands in them.
var hostUnit = regexp.MustCompile(`^unit:(?:` +
	`(?:init|(?:session|app|vte-spawn|tmux-spawn|ptyxis-spawn|kitty)-.*|.*slurmstepd)\.scope|` +
	`(?:user|sshd?|(?:serial-|console-|container-)?getty|crond?|atd|slurmd|gnome-terminal-server|app-.*|` +
	schedulerUnits + `)(?:@.*)?\.service` +
	`)$`)

// readPlacement reads /proc/PID/cgroup and sets p.place. Each distinct text is parsed once per reader.
func (r *reader) readPlacement(p *process) {
	text, _ := r.readFile(p, "cgroup", len(r.buffer)) // a kernel may have no cgroups
	p.place = r.placements[string(text)]
	if p.place == nil {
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
				// A name that the user chose, unlike a random container ID, needs the uid to be unique.
				chosen := rule.kind == UnitJob || rule.kind == ContainerJob && match[2] == ""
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
				job, _ := ParseSlurmCgroup(match[1]) // the path has matched
				place.slurmNode = job.Node
			}
			return &place
		}
	}
	return &place
}

// placeByCgroup recognizes the cgroup that a scheduler other than Slurm made for a job. Failing that, it treats the
// nearest cgroup with a limit of its own as the job, provided that it lies below every cgroup that systemd made. That
// is how unknown schedulers, and people, confine a job.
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
