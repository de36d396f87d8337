package accounting

import (
	"errors"
	"io/fs"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/procfile"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// maxEnvironment is larger than any environment that the kernel lets a program start with.
const maxEnvironment = 8 * size.MiB

// readFile returns up to limit bytes of a file under /proc/PID. The text is valid until r.buffer is next used.
func (r *reader) readFile(p *process, name string, limit int) ([]byte, error) {
	return r.buffer.ReadFile(r.path(p, name), limit)
}

func (r *reader) readStat(p *process) (procfile.Stat, bool) { return r.buffer.ReadStat(r.dir(p)) }

func (r *reader) readStatus(p *process) (procfile.Status, error) {
	return r.buffer.ReadStatus(r.dir(p))
}

// numberedEntries lists the pids, thread ids or file descriptors in a directory of /proc, in ascending order.
func (r *reader) numberedEntries(dir string) ([]int, error) {
	file, err := procfile.Open(dir)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var numbers []int
	for {
		n, err := unix.Getdents(int(file), r.buffer)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return nil, &fs.PathError{Op: "read", Path: dir, Err: err}
		case n == 0:
			slices.Sort(numbers)
			return numbers, nil
		}
		_, _, names := unix.ParseDirent(r.buffer[:n], -1, nil)
		for _, name := range names {
			if number, err := strconv.Atoi(name); err == nil {
				numbers = append(numbers, number)
			}
		}
	}
}
