package controller

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
	"github.com/onecopy-hpc/onecopy/internal/fdpass"
)

// isInteractive reports whether a user or a program may answer a prompt or watch a progress bar. It is false in a batch
// job.
func isInteractive() bool {
	input, err := os.Stdin.Stat()
	return err == nil && input.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0 ||
		term.IsTerminal(unix.Stdin) || term.IsTerminal(unix.Stdout) || term.IsTerminal(unix.Stderr)
}

// terminalOf reports whether one of launch's own streams is a terminal, and of what size.
func terminalOf(fd int) wire.Terminal {
	size, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ)
	if err != nil {
		return wire.Terminal{}
	}
	return wire.Terminal{Present: true, Rows: size.Row, Columns: size.Col}
}

// writeAll writes to one of launch's own streams, and retries on EAGAIN. Any process that shares the stream can make it
// non-blocking at any time, as rank 0 does to a whole terminal when it polls its input.
func writeAll(file *os.File, data []byte) error {
	for {
		n, err := file.Write(data)
		if !errors.Is(err, unix.EAGAIN) {
			return err
		}
		data = data[n:]
		awaitReady(file, unix.POLLOUT)
	}
}

// awaitReady waits for a poll event. It may return early, so the caller retries its read or write in a loop.
func awaitReady(file *os.File, event int16) {
	_ = fdpass.Control(file, func(fd int) error {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: event}}, -1)
		return err
	})
}
