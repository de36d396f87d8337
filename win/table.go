package win

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/callsite"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/fdpass"
	"github.com/onecopy-hpc/onecopy/internal/gclimit"
	"github.com/onecopy-hpc/onecopy/internal/group"
	"github.com/onecopy-hpc/onecopy/shm"
	"github.com/onecopy-hpc/onecopy/win/internal/npy"
)

const tableLabel = "onecopy-table"

// Table is a read-only array of which a node has one copy. Its methods are safe from several goroutines.
type Table[T any] struct {
	memory    memory
	data      []T
	info      tableInfo
	server    *fdpass.Server // serves the table to other processes, if it came from LoadNamed
	namedCopy memory         // keeps the file that has the ShmOpen name, if that is another simulated node's
	closed    atomic.Bool
}

// Alloc gives a loader the array to fill: n zeroed elements. A loader calls it exactly once.
// The array turns read-only when the loader returns.
type Alloc[T any] func(n int) ([]T, error)

// Data returns the elements, or nil after Close. A store to them crashes the program, and so does any use after Close.
func (t *Table[T]) Data() []T {
	if t.closed.Load() {
		return nil
	}
	return t.data
}

// Shape returns the length of each dimension of a table that [FromNpy] has loaded, outermost first. The last index varies fastest
// in Data. Any other table has one dimension.
func (t *Table[T]) Shape() []int { return slices.Clone(t.info.Shape) }

// PageSize returns the size of the pages that hold most of the table.
func (t *Table[T]) PageSize() int { return t.info.PageSize }

// Path returns the file of a table that was loaded with [ShmOpen], and "" for any other.
func (t *Table[T]) Path() string { return t.memory.segment.Path() }

// Close releases the table in this process, without waiting for any other. It may be called again. The memory is freed
// when the last process that holds the table closes it or dies.
func (t *Table[T]) Close() error {
	if t.closed.Swap(true) {
		return nil
	}
	if t.server != nil {
		_ = t.server.Close() // an earlier failure of the server only made later processes load their own copy
	}
	return errors.Join(t.memory.close(), t.namedCopy.close())
}

// tableInfo is what a process needs to know of a table that another has loaded.
type tableInfo struct {
	Bytes, PageSize int
	HeaderBytes     int // see headerOf
	Shape           []int
}

// headerOf returns what comes before a table's elements in its segment.
func headerOf[T any](shape []int, o options) []byte {
	if !o.NpyHeader {
		return nil
	}
	return npy.Header(reflect.TypeFor[T](), shape)
}

func newTable[T any](m memory, s tableInfo) *Table[T] {
	gclimit.Taken(s.Bytes)
	return &Table[T]{memory: m, data: elem.Slice[T](m.bytes[s.HeaderBytes:][:s.Bytes]), info: s}
}

// mapTable maps a segment that another process has loaded. It takes ownership of the segment, even if it fails.
func mapTable[T any](segment *shm.Segment, s tableInfo, o options) (*Table[T], error) {
	if s.Bytes < 0 || s.HeaderBytes < 0 || s.Bytes > segment.Size()-s.HeaderBytes {
		_ = segment.Close()
		return nil, fmt.Errorf("the loader speaks of %d bytes, but its segment has %d", s.Bytes, segment.Size())
	}
	m, err := mapMemory(segment, shm.ReadOnly, o)
	if err != nil {
		return nil, err
	}
	return newTable[T](m, s), nil
}

// loaderState is the state behind one loader's Alloc, which the loader may call from any goroutine.
type loaderState[T any] struct {
	mu     sync.Mutex // guards the other fields
	spent  bool       // Alloc has succeeded, or the loader has returned
	memory memory
	info   tableInfo
	err    error // why there is no memory
	shape  []int // nil unless FromNpy has announced one
}

// shapeKey is the key under which a loader's context has the func(shape []int) that announces the shape of the next Alloc.
type shapeKey struct{}

func (l *loaderState[T]) announceShape(shape []int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.shape = shape
}

// runLoader runs a loader in this process, and then seals and publishes the table. Mappers is the number of processes
// that will map the table.
func runLoader[T any](ctx context.Context, label string, load func(context.Context, Alloc[T]) error, mappers int, o options) (table *Table[T], err error) {
	l := &loaderState[T]{err: errors.New("the loader returned without calling alloc; for an empty table, call alloc(0)")}
	defer func() {
		if table == nil {
			_ = l.finish().close()
		}
	}()
	alloc := func(n int) ([]T, error) { return l.alloc(ctx, label, n, mappers, o) }
	if err := load(context.WithValue(ctx, shapeKey{}, l.announceShape), alloc); err != nil {
		return nil, err
	}
	m := l.finish()
	if l.err != nil {
		return nil, l.err
	}
	if err := m.segment.Seal(); err != nil {
		return nil, err
	}
	if err := publish(m.segment, o); err != nil {
		return nil, err
	}
	return newTable[T](m, l.info), nil
}

func (l *loaderState[T]) alloc(ctx context.Context, label string, n, mappers int, o options) (_ []T, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.spent {
		return nil, errors.New("alloc may be called only once, and only while the loader runs")
	}
	defer func() { l.spent, l.err = err == nil, err }()
	bytes, err := bytesIn[T](n)
	if err != nil {
		return nil, err
	}
	shape := l.shape
	if count, _ := npy.Count(shape); shape == nil || count != n { // the user's loader may have wrapped FromNpy
		shape = []int{n}
	}
	header := headerOf[T](shape, o)
	m, pageSize, err := createReserved(ctx, label, len(header)+bytes, mappers, o)
	if err != nil {
		return nil, err
	}
	copy(m.bytes, header)
	l.memory = m
	l.info = tableInfo{bytes, pageSize, len(header), shape}
	return elem.Slice[T](m.bytes[len(header):][:bytes]), nil
}

// finish makes later calls of alloc fail, and returns the memory, if any was allocated.
func (l *loaderState[T]) finish() memory {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.spent = true
	return l.memory
}

// guardLoader wraps a loader in runGuarded.
func guardLoader[T any](g *group.Group, waiting []int, load func(context.Context, Alloc[T]) error) func(context.Context, Alloc[T]) error {
	return func(ctx context.Context, alloc Alloc[T]) error {
		return runGuarded(g, waiting, "loader", func() error { return load(ctx, alloc) })
	}
}

// runGuarded runs a function of the user's so that it cannot leave the waiting ranks without an outcome: a collective that needs
// those ranks is an error, and so is a panic.
func runGuarded(g *group.Group, waiting []int, name string, run func() error) (err error) {
	end := group.BeginLoader(g, waiting)
	defer end()
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("the %s panicked%s: %v", name, callsite.Find(inRuntime), value)
		}
	}()
	return run()
}

func inRuntime(function string) bool { return strings.HasPrefix(function, "runtime.") }
