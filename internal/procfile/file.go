// Package procfile reads the small files of /proc and of cgroups that are read many times a second. It exists for
// speed: package os and the procfs module, which parses every field, would cost several times what the kernel spends on
// producing the files.
package procfile

import (
	"errors"
	"io"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"
)

// File is an open file descriptor.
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

// Read implements [io.Reader].
func (f File) Read(buffer []byte) (int, error) {
	for {
		n, err := unix.Read(int(f), buffer)
		switch {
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

// Close closes the file. It returns no error, since closing a file that was only read cannot lose data.
func (f File) Close() { _ = unix.Close(int(f)) }

// Buffer holds the text of one file at a time, and grows as needed. It must not be empty.
type Buffer []byte

// ReadFile returns up to limit bytes of a file. It takes a short read for the end of the file, so it must not be used
// for maps or smaps, which the kernel returns in pieces. The text is valid until the buffer's next use.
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

// Read is like ReadFile for a file that is kept open. Each call returns the file's current text from the start.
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
