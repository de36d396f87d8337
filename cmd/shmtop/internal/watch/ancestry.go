package watch

import (
	"errors"
	"os"

	"github.com/onecopy-hpc/onecopy/internal/proctree"
	"golang.org/x/sys/unix"
)

// AwaitAncestorExit waits until the ancestor of this process with the given pid has exited, and then reports true. It
// reports false at once if pid is not an ancestor, or if the kernel has no pidfds (before Linux 5.3).
func AwaitAncestorExit(pid int) bool {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return false
	}
	defer unix.Close(pidfd)
	if pid == os.Getpid() || !descends(os.Getpid(), pid) {
		return false
	}
	for {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, -1)
		if !errors.Is(err, unix.EINTR) {
			return err == nil
		}
	}
}

// descends reports whether pid is ancestor itself, or can be seen to descend from it. It follows the chain of parents.
func descends(pid, ancestor int) bool {
	for at, lost := pid, pid; at != ancestor; {
		stat, err := proctree.Stat(at)
		switch {
		case err == nil && stat.PPID != 0:
			at = stat.PPID
		case err != nil && at != lost && errors.Is(unix.Kill(at, 0), unix.ESRCH):
			// The process at has exited, so its children have a new parent. Start again, but only once for each such
			// process.
			at, lost = pid, at
		default:
			return false
		}
	}
	return true
}
