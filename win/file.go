package win

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// FromFile returns a loader, for [Load] or [LoadNamed], that reads a regular file of raw elements in the machine's
// byte order. Only the process that loads opens the file.
//
// It refuses a file that it recognizes as having a header or an encoding, such as .npy, HDF5 or gzip. A table of bytes
// may hold any file, except a .npy file of bytes, whose header would pass for data.
func FromFile[T any](path string) func(context.Context, Alloc[T]) error {
	return func(ctx context.Context, alloc Alloc[T]) error {
		datatype, err := elem.DatatypeOf[T]()
		if err != nil {
			return err
		}
		// Without O_NONBLOCK, opening a named pipe would wait for a writer.
		file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		before, err := file.Stat()
		if err != nil {
			return err
		}
		bytes, elemSize := int(before.Size()), elem.Size[T]()
		switch {
		case before.IsDir():
			return &os.PathError{Op: "read", Path: path, Err: syscall.EISDIR}
		case !before.Mode().IsRegular():
			return fmt.Errorf("%s is a pipe or a device, whose length is unknown: save it to a file first", path)
		}
		if err := checkRaw(file, before.Size(), datatype); err != nil {
			return err
		}
		if bytes%elemSize != 0 {
			return fmt.Errorf("%s has %d bytes, which is not a whole number of %d-byte elements", path, bytes, elemSize)
		}
		data, err := alloc(bytes / elemSize)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		err = readAll(ctx, file, elem.Bytes(data))
		if errors.Is(err, io.EOF) || err == nil && changedSince(file, before) {
			return fmt.Errorf("%s changed while it was being read, or does not have the %d bytes that it claims", path, bytes)
		}
		return err
	}
}

// readAll fills data from the start of a file. It reads from several goroutines, which copies faster and keeps a
// network filesystem busy.
func readAll(ctx context.Context, file *os.File, data []byte) error {
	const chunk, maxReaders = 16 * size.MiB, 4
	reading, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var claimed atomic.Int64
	var readers sync.WaitGroup
	for range min(maxReaders, runtime.GOMAXPROCS(0)) {
		readers.Go(func() {
			for reading.Err() == nil {
				start := claimed.Add(chunk) - chunk
				if start >= int64(len(data)) {
					return
				}
				if _, err := file.ReadAt(data[start:min(start+chunk, int64(len(data)))], start); err != nil {
					fail(err)
				}
			}
		})
	}
	readers.Wait()
	// Prefer ctx.Err, because the caller's context may have a cause that does not match that error.
	return cmp.Or(ctx.Err(), context.Cause(reading))
}

// changedSince reports whether a file has grown or been modified since an earlier Stat.
func changedSince(file *os.File, before os.FileInfo) bool {
	if beyond, _ := file.ReadAt(make([]byte, 1), before.Size()); beyond > 0 {
		return true
	}
	after, err := file.Stat()
	return err == nil && !after.ModTime().Equal(before.ModTime())
}
