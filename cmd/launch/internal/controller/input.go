package controller

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// backgroundPause is how often a job in the background looks whether the terminal is its own again.
const backgroundPause = 200 * time.Millisecond

// standardInput is launch's input, read on behalf of a rank that may never want it.
type standardInput struct{}

func newStandardInput() standardInput {
	signal.Ignore(unix.SIGTTIN) // in the background, reading the terminal then fails and does not stop launch
	return standardInput{}
}

func (standardInput) Read(p []byte) (int, error) {
	for {
		n, err := os.Stdin.Read(p)
		switch {
		case errors.Is(err, unix.EIO) && term.IsTerminal(unix.Stdin):
			time.Sleep(backgroundPause)
		case errors.Is(err, unix.EAGAIN):
			awaitReady(os.Stdin, unix.POLLIN)
		case errors.Is(err, unix.EBADF): // as under nohup
			return 0, io.EOF
		default:
			return n, err
		}
	}
}
