package agent

import "golang.org/x/sys/unix"

// tripwire has the kernel kill a process group when this process ends, even if nobody is left to see it.
// The group's members inherit the read end of a pipe that only this process can write. That end is set to
// raise SIGKILL in the group when it turns readable, as it does when its writer is gone.
// The value is the descriptor of the read end.
type tripwire int

// newTripwire returns a tripwire for this process's own group.
func newTripwire() (tripwire, error) {
	// The number has no close-on-exec, and is above those that shell scripts use. renew replaces what it refers to.
	fd, err := unix.FcntlInt(uintptr(unix.Stdin), unix.F_DUPFD, 10)
	if err != nil {
		return 0, err
	}
	t := tripwire(fd)
	if err := t.renew(); err != nil {
		return 0, err
	}
	return t, t.arm(unix.Getpgrp())
}

// renew gives the processes that start from now on a new pipe, since a read end can signal only one group.
// Groups cannot share the write end either: before Linux 5.7, closing one read end signals the owners of all others.
func (t tripwire) renew() error {
	pair, err := pipe()
	if err != nil {
		return err
	}
	defer unix.Close(pair[0])
	return unix.Dup3(pair[0], int(t), 0)
}

// arm names the group that the current pipe kills.
func (t tripwire) arm(group int) error {
	for _, call := range [][2]int{{unix.F_SETOWN, -group}, {unix.F_SETSIG, int(unix.SIGKILL)}, {unix.F_SETFL, unix.O_ASYNC}} {
		if _, err := unix.FcntlInt(uintptr(t), call[0], call[1]); err != nil {
			return err
		}
	}
	return nil
}
