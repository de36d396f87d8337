package agent

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
)

// terminals creates the descriptors to which ranks write. A stream that launch shows on a terminal gets a
// pseudo-terminal, because C and Python buffer what they print to a pipe, and lose it when the rank is killed.
type terminals struct {
	streams   [wire.Streams]wire.Terminal
	available int // how many more pseudo-terminals the job may take
}

func newTerminals(of [wire.Streams]wire.Terminal) terminals {
	t := terminals{streams: of}
	if of[wire.Stdout].Present || of[wire.Stderr].Present {
		// The kernel's limit is for the whole machine, and logins fail once it is reached, so a job takes at most half
		// of the free pseudo-terminals.
		t.available = (ptySetting("max", 4096) - ptySetting("reserve", 1024) - ptySetting("nr", 0)) / 2
	}
	return t
}

// open returns the agent's end and the rank's end of one stream: a pseudo-terminal if the stream needs one and one is
// available, and otherwise a pipe.
func (t *terminals) open(stream wire.Stream) ([2]int, error) {
	if t.streams[stream].Present && t.available > 0 {
		pair, err := openPseudoTerminal(t.streams[stream])
		if err == nil {
			t.available--
			return pair, nil
		}
	}
	return pipe()
}

// ptySetting returns a number from /proc/sys/kernel/pty, or fallback if a container hides the file.
func ptySetting(name string, fallback int) int {
	text, _ := os.ReadFile("/proc/sys/kernel/pty/" + name)
	value, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return fallback
	}
	return value
}

// openPseudoTerminal returns the master and the slave of a pseudo-terminal that passes output on unchanged.
func openPseudoTerminal(like wire.Terminal) (pair [2]int, err error) {
	master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return pair, err
	}
	slave, err := openSlave(master, like)
	if err != nil {
		_ = unix.Close(master)
	}
	return [2]int{master, slave}, err
}

func openSlave(master int, like wire.Terminal) (int, error) {
	modes, err := unix.IoctlGetTermios(master, unix.TCGETS)
	if err != nil {
		return 0, err
	}
	modes.Oflag &^= unix.OPOST // launch's own terminal adds the carriage returns
	err = errors.Join(
		unix.IoctlSetTermios(master, unix.TCSETS, modes),
		unix.IoctlSetWinsize(master, unix.TIOCSWINSZ, &unix.Winsize{Row: like.Rows, Col: like.Columns}),
		unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0), // unlockpt
	)
	if err != nil {
		return 0, err
	}
	// The slave is write-only, so that a program that reads it gets an error and does not wait for ever.
	slave, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, unix.O_WRONLY|unix.O_NOCTTY|unix.O_CLOEXEC)
	if errno != 0 {
		return 0, errno
	}
	return int(slave), nil
}
