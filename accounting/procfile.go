package accounting

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// A scan reads nine small files of every process. With package os and procfs's parsers, which take every field,
// that would cost several times what the kernel spends on them. So those files are read here.

// procFile is an open file of a process.
type procFile int

func openProcFile(path string) (procFile, error) {
	for {
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			return procFile(fd), nil
		}
		if !errors.Is(err, unix.EINTR) {
			return -1, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

func (f procFile) Read(buffer []byte) (int, error) {
	for {
		switch n, err := unix.Read(int(f), buffer); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, err
		case n == 0:
			return 0, io.EOF
		default:
			return n, nil
		}
	}
}

func (f procFile) close() { _ = unix.Close(int(f)) }

// maxEnvironment is above what the kernel lets a program start with.
const maxEnvironment = 8 * size.MiB

// readFile returns the start of a file that the kernel hands over in full reads, which maps and smaps are not.
// The text lasts until the reader's next use.
func (r *reader) readFile(p *process, name string, limit int) ([]byte, error) {
	file, err := openProcFile(r.path(p, name))
	if err != nil {
		return nil, err
	}
	defer file.close()
	for filled := 0; ; {
		end := min(limit, len(r.buffer))
		n, err := file.Read(r.buffer[filled:end])
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, &fs.PathError{Op: "read", Path: name, Err: err}
		}
		if filled += n; filled < end || filled == limit {
			return r.buffer[:filled], nil
		}
		r.buffer = slices.Grow(r.buffer, filled)[:2*filled]
	}
}

// stat is what a scan needs of /proc/PID/stat.
type stat struct {
	name                               string
	parent, group, threads             int
	flags, started, virtual, stackBase uint64
}

func (r *reader) readStat(p *process) (stat, bool) {
	text, _ := r.readFile(p, "stat", len(r.buffer)) // empty if the process has gone
	// The name may hold spaces and brackets.
	open, shut := bytes.IndexByte(text, '('), bytes.LastIndexByte(text, ')')
	if open < 0 || shut < open {
		return stat{}, false
	}
	var fields [29]uint64 // numbered as in proc(5)
	_, rest := cutField(text[shut:])
	for i := 3; i < len(fields); i++ {
		var field []byte
		field, rest = cutField(rest)
		fields[i] = leadingNumber(field)
	}
	return stat{
		name: string(text[open+1 : shut]), parent: int(fields[4]), group: int(fields[5]), threads: int(fields[20]),
		flags: fields[9], started: fields[22], virtual: fields[23], stackBase: fields[28],
	}, true
}

// status is what a scan needs of /proc/PID/status, in bytes.
type status struct {
	uid                                              int
	virtual, rss, highWater, anonymous, files, shmem int64
	hugetlb, pageTables, swap                        int64
}

func (r *reader) readStatus(p *process) (status, error) {
	text, err := r.readFile(p, "status", maxEnvironment) // the list of groups can be long
	var s status
	for line := range bytes.Lines(text) {
		key, value, _ := bytes.Cut(line, []byte(":"))
		var field *int64
		switch string(key) {
		case "Uid":
			s.uid = int(leadingNumber(value))
		case "VmSize":
			field = &s.virtual
		case "VmRSS":
			field = &s.rss
		case "VmHWM":
			field = &s.highWater
		case "RssAnon":
			field = &s.anonymous
		case "RssFile":
			field = &s.files
		case "RssShmem":
			field = &s.shmem
		case "HugetlbPages":
			field = &s.hugetlb
		case "VmPTE", "VmPMD":
			field = &s.pageTables
		case "VmSwap":
			field = &s.swap
		}
		if field != nil {
			*field += int64(leadingNumber(value)) * size.KiB
		}
	}
	return s, err
}

// leadingNumber returns the decimal number that follows any blanks, or 0.
func leadingNumber(text []byte) (number uint64) {
	for _, c := range bytes.TrimLeft(text, " \t") {
		if c < '0' || c > '9' {
			break
		}
		number = number*10 + uint64(c-'0')
	}
	return number
}

// numberedEntries lists the pids, threads or descriptors in a directory, in order.
func (r *reader) numberedEntries(dir string) ([]int, error) {
	file, err := openProcFile(dir)
	if err != nil {
		return nil, err
	}
	defer file.close()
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
