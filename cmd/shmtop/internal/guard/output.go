package guard

import (
	"fmt"
	"io/fs"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
)

// SurviveSIGPIPE makes a write to a closed standard output or error fail, instead of killing this process while a job
// is half stopped. It catches the signal rather than ignoring it, because a child would inherit an ignored signal.
func SurviveSIGPIPE() { signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) }

// outputReaders returns the processes that this process's output is piped through, such as a batch script's tee. It is
// a breadth-first search along the pipes.
func outputReaders(processes []accounting.Process) map[int]bool {
	readers := map[string][]int{}
	for _, p := range processes {
		if input, err := os.Readlink(descriptor(p.PID, unix.Stdin)); err == nil {
			readers[input] = append(readers[input], p.PID)
		}
	}
	piped := map[int]bool{}
	for writers := []int{os.Getpid()}; len(writers) > 0; writers = writers[1:] {
		for _, fd := range []int{unix.Stdout, unix.Stderr} {
			path := descriptor(writers[0], fd)
			if info, err := os.Stat(path); err != nil || info.Mode()&fs.ModeNamedPipe == 0 {
				continue
			}
			pipe, _ := os.Readlink(path) // empty, which matches no reader, if the writer has just ended
			for _, pid := range readers[pipe] {
				piped[pid] = true
				writers = append(writers, pid)
			}
			delete(readers, pipe)
		}
	}
	return piped
}

func descriptor(pid, fd int) string { return fmt.Sprintf("/proc/%d/fd/%d", pid, fd) }
