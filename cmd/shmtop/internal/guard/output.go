package guard

import (
	"fmt"
	"io/fs"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
)

// OutliveReaders makes a write to a closed standard output or error fail, rather than end this process with a job
// half stopped. It catches the signal, since a command would inherit its being ignored.
func OutliveReaders() { signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) }

// outputCarriers picks the processes that this one's output is piped through, such as a batch script's tee.
func outputCarriers(processes []accounting.Process) map[int]bool {
	readers := map[string][]int{}
	for _, p := range processes {
		if input, err := os.Readlink(descriptor(p.PID, unix.Stdin)); err == nil {
			readers[input] = append(readers[input], p.PID)
		}
	}
	carriers := map[int]bool{}
	for writers := []int{os.Getpid()}; len(writers) > 0; writers = writers[1:] {
		for _, fd := range []int{unix.Stdout, unix.Stderr} {
			path := descriptor(writers[0], fd)
			if info, err := os.Stat(path); err != nil || info.Mode()&fs.ModeNamedPipe == 0 {
				continue
			}
			pipe, _ := os.Readlink(path) // empty, and so read by nobody, if the writer has just ended
			for _, pid := range readers[pipe] {
				carriers[pid], writers = true, append(writers, pid)
			}
			delete(readers, pipe)
		}
	}
	return carriers
}

func descriptor(pid, fd int) string { return fmt.Sprintf("/proc/%d/fd/%d", pid, fd) }
