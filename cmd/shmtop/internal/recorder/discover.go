package recorder

import (
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

// The bounds on the time between two listings of the jobs, and between two searches for the directories that hold them.
const (
	minListPause, maxListPause     = 100 * time.Millisecond, 500 * time.Millisecond
	minSearchPause, maxSearchPause = time.Second, 10 * time.Second
)

// parentCgroup is a cgroup in which Slurm makes those of its jobs: slurmstepd.scope on v2, and slurm on v1.
type parentCgroup struct {
	cgroup.Group
	// listedAt is when the cgroup was last listed, so a new job in it began after that. It is zero before the first listing.
	listedAt time.Time
	// kills is how many of the OOM kills in the cgroup's own counter are accounted for, on v2.
	kills int64
}

// finder finds the cgroups of Slurm's jobs.
type finder struct {
	root cgroup.Group
	// parents are by path. They are never forgotten, because on v1 Slurm may remove one with its last job.
	parents              map[string]*parentCgroup
	nextList, nextSearch time.Time
}

func newFinder(root cgroup.Group) finder {
	f := finder{root: root, parents: map[string]*parentCgroup{}}
	// The usual parent is listed from the start, so that the node's first job does not wait for a search.
	usual := root.Child("slurm")
	if root.Version == cgroup.V2 {
		usual = root.Child("system.slice").Child("slurmstepd.scope")
	}
	f.addParent(usual)
	return f
}

func (f *finder) addParent(group cgroup.Group) {
	if f.parents[group.Path] == nil {
		kills, _ := group.OOMKills() // 0 if the cgroup does not exist yet
		f.parents[group.Path] = &parentCgroup{Group: group, kills: kills}
	}
}

func (f *finder) isDue(now time.Time) bool { return !now.Before(f.nextList) }

// search looks for parents below a cgroup. It skips the cgroups that were delegated to a user, who could imitate Slurm's there.
func (f *finder) search(group cgroup.Group) {
	for _, child := range group.Children() {
		name := path.Base(child.Path)
		switch {
		case !isTrusted(child):
		case child.Version == cgroup.V2 && strings.HasSuffix(name, "slurmstepd.scope"),
			child.Version == cgroup.V1 && (name == "slurm" || strings.HasPrefix(name, "slurm_")):
			f.addParent(child)
		default:
			f.search(child)
		}
	}
}

// isTrusted reports whether a cgroup belongs to root or to the recorder's own user.
func isTrusted(group cgroup.Group) bool {
	var status unix.Stat_t
	return unix.Stat(group.Dir, &status) == nil && (status.Uid == 0 || int(status.Uid) == os.Geteuid())
}

// candidates returns the cgroups that may be jobs. On v1 they are one level down, below their users'.
func (p *parentCgroup) candidates() (groups []cgroup.Group) {
	if p.Version == cgroup.V2 {
		return p.Children()
	}
	for _, user := range p.Children() {
		groups = append(groups, user.Children()...)
	}
	return groups
}

// discover starts to measure the job cgroups that are new, and ends those that have gone.
func (r *Recorder) discover(now time.Time) {
	f := &r.finder
	if !now.Before(f.nextSearch) {
		spent := threadTime()
		f.search(f.root)
		f.nextSearch = now.Add(pauseFor(threadTime()-spent, searchShare, minSearchPause, maxSearchPause))
	}
	var cost time.Duration
	for _, parent := range f.parents {
		spent := threadTime()
		groups := parent.candidates()
		cost += threadTime() - spent
		for _, group := range groups {
			if known := r.cgroups[group.Dir]; known != nil {
				known.listedAt = now
			} else if named, isJob := accounting.ParseSlurmCgroup(group.Path); isJob {
				r.open(group, named, parent, now)
			}
		}
		parent.listedAt = now
		r.readKills(parent, false)
	}
	f.nextList = now.Add(pauseFor(cost, listShare, minListPause, maxListPause))
	for _, c := range r.cgroups {
		if c.listedAt.Before(now) && !c.exists() {
			r.end(c, now)
		}
	}
}
