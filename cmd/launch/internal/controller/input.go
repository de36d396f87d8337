package controller

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// backgroundPollInterval is how often a background job checks whether it may read the terminal again.
const backgroundPollInterval = 200 * time.Millisecond

// standardInput reads launch's input for a remote rank 0, which may never ask for it. So it waits, instead of failing,
// while launch is in the background. The caller must ignore SIGTTIN.
type standardInput struct{}

func (standardInput) Read(p []byte) (int, error) {
	for {
		n, err := os.Stdin.Read(p)
		switch {
		case errors.Is(err, unix.EIO) && term.IsTerminal(unix.Stdin):
			time.Sleep(backgroundPollInterval)
		case errors.Is(err, unix.EAGAIN):
			awaitReady(os.Stdin, unix.POLLIN)
		case errors.Is(err, unix.EBADF): // as under nohup
			return 0, io.EOF
		default:
			return n, err
		}
	}
}
