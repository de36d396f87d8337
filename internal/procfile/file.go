// Package procfile reads the small files of /proc and of cgroups that are read many times a second. With package os
// and procfs's parsers, which take every field, that would cost several times what the kernel spends on them.
package procfile

import (
	"errors"
	"io"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"
)

// File is an open file.
type File int

// Open opens a file for reading.
func Open(path string) (File, error) {
	for {
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			return File(fd), nil
		}
		if !errors.Is(err, unix.EINTR) {
			return -1, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

func (f File) Read(buffer []byte) (int, error) {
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

// Close closes the file. A file that was only read has nothing to report then.
func (f File) Close() { _ = unix.Close(int(f)) }

// Buffer holds the text of one file at a time, and grows as needed. It must not be empty.
type Buffer []byte

// ReadFile returns up to limit bytes of a file that the kernel hands over in full reads, which maps and smaps
// are not. The text lasts until the buffer's next use.
func (b *Buffer) ReadFile(path string, limit int) ([]byte, error) {
	file, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := b.Read(file, limit)
	if err != nil {
		return nil, &fs.PathError{Op: "read", Path: path, Err: err}
	}
	return text, nil
}

// Read is ReadFile for a file that is kept open. Each call gives the file's present text.
func (b *Buffer) Read(file File, limit int) ([]byte, error) {
	for filled := 0; ; {
		end := min(limit, len(*b))
		n, err := unix.Pread(int(file), (*b)[filled:end], int64(filled))
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return nil, err
		}
		filled += n
		if filled < end || filled == limit {
			return (*b)[:filled], nil
		}
		*b = slices.Grow(*b, filled)[:2*filled]
	}
}
