package limit

import (
	"errors"
	"fmt"
	"io/fs"
	"os/user"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/cgroup/control"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// setting is one file of a cgroup that holds a limit.
type setting struct {
	group cgroup.Group
	file  string
}

func (s setting) String() string { return path.Join(s.group.Path, s.file) }

// bound is a setting together with its present value.
type bound struct {
	setting
	value int64
}

// boundsOf returns a cgroup's hard limit, and then its second limit: memory.high on v2, or the memsw limit on v1. A
// limit that the kernel lacks is unlimited.
func boundsOf(group cgroup.Group) []bound {
	second := bound{setting{group, control.HighFile}, cgroup.Unlimited}
	if group.Version == cgroup.V1 {
		second.file = control.MemswFile
	}
	if value, err := group.Value(second.file); err == nil {
		second.value = value
	}
	return []bound{{setting{group, group.LimitFile()}, group.Limit()}, second}
}

// harm says what happens to a job that reaches the bound.
func (b bound) harm() string {
	if b.file == control.HighFile {
		return fmt.Sprintf("%s stalls it at %s", b.setting, size.Format(b.value))
	}
	return fmt.Sprintf("%s kills it at %s", b.setting, size.Format(b.value))
}

// plan lists the files to write, in order, and the notes to print.
type plan struct {
	changes []bound
	notes   []string
}

// newPlan plans to change the group's hard limit, and every limit in and below the group that has the same value. Slurm
// copies a job's limit to memory.high or memsw, and to each step. newPlan fails if another limit would stop the job
// first.
func newPlan(group cgroup.Group, limit int64) (plan, error) {
	var p plan
	old := group.Limit()
	repeats := func(b bound) bool { return b.value == old && old != cgroup.Unlimited }
	for i, above := range group.Lineage() {
		for j, b := range boundsOf(above) {
			if i == 0 && (j == 0 || repeats(b)) {
				p.changes = append(p.changes, b)
			} else if b.value < limit {
				return plan{}, fmt.Errorf("the job could not use a limit of %s, since %s: raise that first", size.Format(limit), b.harm())
			}
		}
	}
	for _, below := range group.Subtree()[1:] {
		bounds := boundsOf(below)
		hard, second := bounds[0], bounds[1]
		switch {
		case repeats(hard) && repeats(second):
			p.changes = append(p.changes, hard, second)
		case repeats(hard) && second.value >= limit:
			p.changes = append(p.changes, hard)
		case second.value < min(hard.value, limit):
			p.notes = append(p.notes, "a part of the job keeps its own limit: "+second.harm())
		case hard.value < limit:
			p.notes = append(p.notes, "a part of the job keeps its own limit: "+hard.harm())
		}
	}
	// Cgroup v1 never lets the memsw limit be below the hard limit, so memsw must be raised first.
	if group.Version == cgroup.V1 && limit > old {
		slices.Reverse(p.changes)
	}
	return p, nil
}

// checkPermission checks that every file can be written, so that a plan is not carried out only in part.
func (p plan) checkPermission() error {
	for _, c := range p.changes {
		if err := unix.Faccessat(unix.AT_FDCWD, filepath.Join(c.group.Dir, c.file), unix.W_OK, unix.AT_EACCESS); err != nil {
			return c.explain(err)
		}
	}
	return nil
}

func (s setting) explain(err error) error {
	const instead = "shmtop guard and shmtop run --limit enforce a limit without it"
	switch {
	case errors.Is(err, unix.EROFS):
		return fmt.Errorf("cannot write %s: cgroups are mounted read-only here, as in most containers; %s", s, instead)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("no permission to write %s, which belongs to %s: that takes root, or a cgroup delegated to you "+
			"(Slurm delegates none); %s", s, s.owner(), instead)
	case errors.Is(err, unix.EBUSY):
		return fmt.Errorf("the kernel could not free enough memory to lower %s: the job has grown meanwhile", s)
	}
	return fmt.Errorf("cannot write %s: %w", s, err)
}

func (s setting) owner() string {
	var stat unix.Stat_t
	if unix.Stat(filepath.Join(s.group.Dir, s.file), &stat) != nil {
		return "another user"
	}
	uid := strconv.Itoa(int(stat.Uid))
	if account, err := user.LookupId(uid); err == nil {
		return account.Username
	}
	return "uid " + uid
}

func formatLimit(limit int64) string {
	if limit == cgroup.Unlimited {
		return "no limit"
	}
	return size.Format(limit)
}
