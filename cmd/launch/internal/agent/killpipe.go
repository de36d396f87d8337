package agent

import "golang.org/x/sys/unix"

// killPipe makes the kernel kill a process group when this process exits, even if no other launch process is left to do
// it. The group's members inherit the read end of a pipe whose write end only this process holds. The read end is set
// up for signal-driven I/O (O_ASYNC, F_SETOWN, F_SETSIG) with SIGKILL as the signal, which the kernel sends when the
// write end is closed.
//
// The value is the descriptor of the read end.
type killPipe int

// newKillPipe returns a killPipe that is armed for this process's own group.
func newKillPipe() (killPipe, error) {
	// This reserves a descriptor number without close-on-exec, above the numbers that shell scripts use. renew then
	// puts a pipe there.
	fd, err := unix.FcntlInt(uintptr(unix.Stdin), unix.F_DUPFD, 10)
	if err != nil {
		return 0, err
	}
	k := killPipe(fd)
	if err := k.renew(); err != nil {
		return 0, err
	}
	return k, k.arm(unix.Getpgrp())
}

// renew creates a new pipe for the processes that start from now on, since a read end can signal only one group. Groups
// cannot share the write end either: before Linux 5.7, closing one read end signals the owners of all others. The write
// end is deliberately left open until this process exits.
func (k killPipe) renew() error {
	pair, err := pipe()
	if err != nil {
		return err
	}
	defer unix.Close(pair[0])
	return unix.Dup3(pair[0], int(k), 0)
}

// arm sets the process group that the current pipe kills.
func (k killPipe) arm(group int) error {
	for _, call := range [][2]int{{unix.F_SETOWN, -group}, {unix.F_SETSIG, int(unix.SIGKILL)}, {unix.F_SETFL, unix.O_ASYNC}} {
		if _, err := unix.FcntlInt(uintptr(k), call[0], call[1]); err != nil {
			return err
		}
	}
	return nil
}
