package win

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"sync"
	"syscall"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/gclimit"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/shm"
	"github.com/onecopy-hpc/onecopy/win/internal/image"
)

// Arena is the shared memory of a value that is being built. See [Make].
type Arena struct {
	ctx     context.Context // of the call that runs the build, since Make has none
	options options

	mu   sync.Mutex // guards the fields below
	file *os.File   // grows with each mapping; nil once the build has ended
	// mappings each cover the file as it was when it last grew. The older ones stay, because slices point into them.
	mappings       []memory
	used, reserved int // in bytes, from the start of the file
}

// Make returns n zeroed elements in the memory of the value that is being built. The elements hold no pointers.
// Whatever part of them the value refers to is never copied, so a large array takes its size only once, even during the build.
//
// The slice is valid only until the build function returns. After that, reach its elements through the shared value.
// All of it stays in memory with the value, even a part that the value does not use.
// If the elements do not fit in memory, the error matches [syscall.ENOMEM]. Make is safe for concurrent use.
// With a nil Arena it returns a slice on the heap, so that a test can call a build function directly.
func Make[T any](a *Arena, n int) ([]T, error) {
	bytes, err := bytesIn[T](n)
	if err != nil {
		return nil, fmt.Errorf("win.Make: %w", err)
	}
	if a == nil {
		return make([]T, n), nil
	}
	memory, err := a.allocate(bytes)
	if err != nil {
		return nil, fmt.Errorf("win.Make: %w", err)
	}
	return elem.Slice[T](memory), nil
}

func newArena(ctx context.Context, label string, o options) (*Arena, error) {
	file, err := mappings.CreateMemfd(label, 0)
	if err != nil {
		return nil, fmt.Errorf("creating a segment: %w", err)
	}
	return &Arena{ctx: ctx, options: o, file: file}, nil
}

func (a *Arena) allocate(bytes int) ([]byte, error) {
	const cacheLine = 64
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.file == nil {
		return nil, errors.New("the build function has returned")
	}
	if bytes == 0 {
		return nil, nil
	}
	start := roundUp(a.used, 8)
	if bytes >= 16*cacheLine {
		start = roundUp(a.used, cacheLine)
	}
	if err := a.reserveUpTo(start + bytes); err != nil {
		return nil, err
	}
	a.used = start + bytes
	return a.mappings[len(a.mappings)-1].bytes[start:a.used], nil
}

// reserveUpTo reserves ahead, so that small arrays seldom make a system call, and large ones lie in whole huge pages.
func (a *Arena) reserveUpTo(end int) error {
	if end <= a.reserved {
		return nil
	}
	if end < size.MiB && a.options.HugePages != shm.HugePagesRequired {
		end = roundUp(end, 64*size.KiB)
	} else {
		end = roundUp(end, shm.HugePageSize)
	}
	if len(a.mappings) == 0 || end > len(a.mappings[len(a.mappings)-1].bytes) {
		err := a.grow(max(end, 2*a.reserved, shm.HugePageSize))
		if errors.Is(err, syscall.ENOMEM) { // under ulimit -v, addresses are scarce
			err = a.grow(end)
		}
		if err != nil {
			return err
		}
	}
	newest := a.mappings[len(a.mappings)-1].segment
	if _, err := newest.Reserve(a.ctx, a.reserved, end-a.reserved, a.options.HugePages); err != nil {
		return err
	}
	gclimit.Taken(end - a.reserved)
	a.reserved = end
	return nil
}

func (a *Arena) grow(bytes int) error {
	if err := a.file.Truncate(int64(bytes)); err != nil {
		return err
	}
	m, err := mapAgain(a.file, a.options)
	if err == nil {
		a.mappings = append(a.mappings, m)
	}
	return err
}

// end makes later calls of Make fail. It returns the file, or nil if it has been called before.
func (a *Arena) end() *os.File {
	a.mu.Lock()
	defer a.mu.Unlock()
	file := a.file
	a.file = nil
	return file
}

// close releases the arena. An image that finish has made is not affected.
func (a *Arena) close() {
	_ = a.end().Close()
	for _, m := range a.mappings {
		mappings.SetReadOnlyAs(m.bytes, "a slice from Make", "its build function has returned")
		_ = m.close()
	}
}

// finish copies the value at root into the file, after the arrays from Make, and returns the image. Mappers is the number of processes that will map it.
func (a *Arena) finish(root reflect.Value, mappers int) (_ *mappedImage, err error) {
	file := a.end()
	defer file.Close()
	inPlace := image.InPlace{Bytes: a.used}
	for _, m := range a.mappings {
		inPlace.Mappings = append(inPlace.Mappings, m.bytes)
	}
	copier, err := image.Measure(a.ctx, root, inPlace)
	if err != nil {
		return nil, err
	}
	bytes, o := copier.Bytes(), a.options
	if o.HugePages == shm.HugePagesRequired {
		bytes = roundUp(bytes, shm.HugePageSize)
	}
	if err := mappings.FixSize(file, bytes); err != nil {
		return nil, fmt.Errorf("creating a segment of %s: %w", size.Format(bytes), err)
	}
	m, err := mapAgain(file, o.withImageAddresses(0, bytes))
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = m.close()
		}
	}()
	if err := checkRoom(m.segment, layout{{0, bytes}}, mappers, o); err != nil {
		return nil, err
	}
	reserved := min(a.reserved, bytes)
	if _, err := m.segment.Reserve(a.ctx, reserved, bytes-reserved, o.HugePages); err != nil {
		return nil, err
	}
	gclimit.Taken(bytes - reserved)
	header, err := copier.CopyTo(a.ctx, m.bytes)
	if err != nil {
		return nil, err
	}
	return recordImage(m, header), nil
}
