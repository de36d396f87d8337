package run

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
)

// cgroupPeak follows our cgroup for as long as it holds nobody but us and our descendants.
// Its peak then shows spikes that are spread over processes, or that are in nobody's RSS.
type cgroupPeak struct {
	dir       string // empty once the peak is of no use
	first     *accounting.Cgroup
	mostCache int64
	sampled   map[int]bool // the processes of the latest sample, whose ancestry need not be read again
}

// watchCgroup must be called before the command starts.
func watchCgroup() *cgroupPeak {
	c := &cgroupPeak{first: ownCgroup()}
	if group, found := visibleGroup(c.first); found {
		c.dir = group.Dir
	}
	c.observe()
	return c
}

// ownCgroup returns nil unless all the figures that are needed here are known.
func ownCgroup() *accounting.Cgroup {
	figures, err := accounting.CgroupOf(os.Getpid())
	if err != nil || figures == nil || figures.Peak == nil || figures.Reclaimable == nil || figures.Unreclaimable == nil {
		return nil
	}
	return figures
}

func (c *cgroupPeak) follow(job accounting.Job) {
	c.sampled = make(map[int]bool, len(job.Processes))
	for _, p := range job.Processes {
		c.sampled[p.PID] = true
	}
	c.observe()
}

// observe returns the cgroup's figures, or nil if a stranger has ever been seen in it.
func (c *cgroupPeak) observe() *accounting.Cgroup {
	if c.dir != "" && !c.hasStranger() {
		if now := ownCgroup(); now != nil && now.Path == c.first.Path {
			c.mostCache = max(c.mostCache, *now.Reclaimable)
			return now
		}
	}
	c.dir = ""
	return nil
}

// mark returns the peak without cache and without what was there before the command. Cache may have come and
// gone between samples, so all that the command read from or wrote to storage is taken to have been cached.
func (c *cgroupPeak) mark() mark {
	last := c.observe()
	if last == nil || *last.Peak <= *c.first.Peak {
		return mark{}
	}
	const block = 512
	var children unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &children) // fails only on a bad argument
	cache := max(c.mostCache, *c.first.Reclaimable+(children.Inblock+children.Oublock)*block)
	return mark{*last.Peak - cache - *c.first.Unreclaimable, sourceCgroup}
}

func (c *cgroupPeak) hasStranger() bool {
	return filepath.WalkDir(c.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() != "cgroup.procs" {
			return err
		}
		members, err := os.ReadFile(path)
		for member := range strings.FieldsSeq(string(members)) {
			if pid, _ := strconv.Atoi(member); !c.sampled[pid] && !isOurs(pid) {
				return fs.ErrExist
			}
		}
		return err
	}) != nil
}

// isOurs reports whether a process is this one or a descendant. One that has just gone gets the benefit of the doubt.
func isOurs(pid int) bool { return descends(pid, os.Getpid()) || isGone(pid) }

// isGone tells a process that has ended from one that hidepid keeps from us.
func isGone(pid int) bool { return errors.Is(unix.Kill(pid, 0), unix.ESRCH) }

// descends reports whether a process is ancestor, or can be seen to descend from it.
func descends(pid, ancestor int) bool {
	for at, lost := pid, pid; at != ancestor; {
		parent, err := parentOf(at)
		switch {
		case err == nil && parent != 0:
			at = parent
		case err != nil && at != lost && isGone(at): // its children have a new parent by now
			at, lost = pid, at
		default:
			return false
		}
	}
	return true
}

func parentOf(pid int) (int, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	stat, err := proc.Stat()
	return stat.PPID, err
}
