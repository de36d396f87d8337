package win

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/win/internal/npy"
)

// FromFile returns a loader, for [Load] or [LoadNamed], that reads a regular file of raw elements in the machine's
// byte order. Only the process that loads opens the file.
//
// It refuses a file that it recognizes as having a header or an encoding, such as .npy (see [FromNpy]), HDF5 or gzip. A table of bytes
// may hold any file, except a .npy file of bytes, whose header would pass for data.
func FromFile[T any](path string) func(context.Context, Alloc[T]) error {
	return func(ctx context.Context, alloc Alloc[T]) error {
		datatype, err := elem.DatatypeOf[T]()
		if err != nil {
			return err
		}
		return loadFile(ctx, path, alloc, func(file *os.File, bytes int) (offset int, err error) {
			if err := checkRaw(file, int64(bytes), datatype); err != nil {
				return 0, err
			}
			if elemSize := elem.Size[T](); bytes%elemSize != 0 {
				return 0, fmt.Errorf("%s has %d bytes, which is not a whole number of %d-byte elements", path, bytes, elemSize)
			}
			return 0, nil
		})
	}
}

// FromNpy returns a loader, for [Load] or [LoadNamed], that reads a .npy file as numpy.save writes it. [Table.Shape] gives the shape.
//
// T must be the file's dtype: float32 for "float32", and a struct with the same numbers at the same offsets for a structured dtype.
// If T is an array, such as [3]float32, it takes the place of the file's last dimensions. Another byte order is converted.
// Fortran order is refused.
func FromNpy[T any](path string) func(context.Context, Alloc[T]) error {
	return func(ctx context.Context, alloc Alloc[T]) error {
		if err := elem.Check[T](); err != nil {
			return err
		}
		var array npy.Array
		var data []T
		allocWithShape := func(n int) (_ []T, err error) {
			if announce, ok := ctx.Value(shapeKey{}).(func([]int)); ok {
				announce(array.Shape)
			}
			data, err = alloc(n)
			return data, err
		}
		err := loadFile(ctx, path, allocWithShape, func(file *os.File, bytes int) (offset int, err error) {
			array, err = npy.Read(file, bytes, reflect.TypeFor[T]())
			if err != nil {
				return 0, fmt.Errorf("%s: %w", path, err)
			}
			return array.Offset, nil
		})
		if err == nil {
			array.ToNativeOrder(elem.Bytes(data))
		}
		return err
	}
}

// openRegular opens a file for reading, unless it is a directory, a pipe or a device.
func openRegular(path string) (*os.File, os.FileInfo, error) {
	// Without O_NONBLOCK, opening a named pipe would wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case info.IsDir():
		err = &os.PathError{Op: "read", Path: path, Err: syscall.EISDIR}
	case !info.Mode().IsRegular():
		err = fmt.Errorf("%s is a pipe or a device, whose length is unknown: save it to a file first", path)
	default:
		return file, info, nil
	}
	_ = file.Close()
	return nil, nil, err
}

// loadFile reads the elements of a file into the array from alloc. Inspect checks the file, and returns the offset of the elements.
func loadFile[T any](ctx context.Context, path string, alloc Alloc[T], inspect func(file *os.File, bytes int) (offset int, err error)) error {
	file, before, err := openRegular(path)
	if err != nil {
		return err
	}
	defer file.Close()
	bytes := int(before.Size())
	offset, err := inspect(file, bytes)
	if err != nil {
		return err
	}
	data, err := alloc((bytes - offset) / elem.Size[T]())
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	err = readAll(ctx, file, offset, elem.Bytes(data))
	if errors.Is(err, io.EOF) || err == nil && changedSince(file, before) {
		return fmt.Errorf("%s changed while it was being read, or does not have the %d bytes that it claims", path, bytes)
	}
	return err
}

// readAll fills data from an offset in a file. It reads from several goroutines, which copies faster and keeps a
// network filesystem busy.
func readAll(ctx context.Context, file *os.File, offset int, data []byte) error {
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
				if _, err := file.ReadAt(data[start:min(start+chunk, int64(len(data)))], int64(offset)+start); err != nil {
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
