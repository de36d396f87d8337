package watch

import (
	"errors"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// descends reports whether a process is ancestor, or can be seen to descend from it.
func descends(pid, ancestor int) bool {
	for at, lost := pid, pid; at != ancestor; {
		parent, err := parentOf(at)
		switch {
		case err == nil && parent != 0:
			at = parent
		case err != nil && at != lost && errors.Is(unix.Kill(at, 0), unix.ESRCH): // its children have a new parent by now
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
