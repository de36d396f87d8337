package win

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/fdpass"
	"github.com/onecopy-hpc/onecopy/internal/group"
	"github.com/onecopy-hpc/onecopy/win/internal/image"
)

// Shared is a read-only Go value of which a node has one copy. Its methods are safe from several goroutines.
//
// The value may hold numbers, strings, arrays, slices, structs, pointers, a [Map] and a [time.Time]. Pointers and slices that overlap
// in the value that was built also do so here, and cycles survive. A built-in map, an interface, a channel, a function, a lock, and
// a type that depends on the identity of a pointer, such as netip.Addr, are refused before the build.
//
// A pointer to a global variable becomes a pointer to a copy of it. So a local time keeps the builder's time zone, and is not == to the
// same time in [time.Local]: use Equal, or share times in UTC. A time loses its reading of the monotonic clock.
type Shared[T any] struct {
	image  *mappedImage
	value  T
	server *fdpass.Server // serves the image to other processes, if it came from ShareNamed
	closed atomic.Bool
}

func newShared[T any](mapped *mappedImage) *Shared[T] {
	return &Shared[T]{image: mapped, value: image.Root[T](mapped.memory.bytes, mapped.header)}
}

// Value returns the value, or the zero T after Close. A store to anything that it points to crashes the program.
// So does any use of that after Close, even of a string: keep a copy from [strings.Clone] instead.
func (s *Shared[T]) Value() (value T) {
	if s.closed.Load() {
		return value
	}
	return s.value
}

// Close releases the value in this process, without waiting for any other. It may be called again. The memory is freed
// when the last process that holds the value closes it or dies.
func (s *Shared[T]) Close() error {
	if s.closed.Swap(true) {
		return nil
	}
	if s.server != nil {
		_ = s.server.Close() // an earlier failure of the server only made later processes build their own copy
	}
	return s.image.release()
}

// ShareNamed is [Share] for unrelated processes of one user, with no launcher. They may run different programs, whose types have the
// same names and fields. The first process to arrive runs build, and the others sleep until it is done.
// Failures, stopped processes and the life of the name are as for [LoadNamed].
func ShareNamed[T any](ctx context.Context, name string, build func(context.Context, *Arena) (T, error), opts ...Option) (_ *Shared[T], err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("sharing value %q: %w", name, err)
		}
	}()
	o, err := applyOptions(forNamedValue, opts, group.Node{})
	if err := errors.Join(err, checkBuild(build)); err != nil {
		return nil, err
	}
	b := builder[T]{build: build, options: o, mappers: 1}
	var mapped *mappedImage
	server, err := joinByName[T](ctx, name, namedKind[image.Header]{
		label: valueLabel, files: 1, serve: fdpass.Serve,
		create: func(label string) (image.Header, []*os.File, error) {
			b.label = label
			mapped, err = sealed(b.loadOrBuild(ctx))
			if err != nil {
				return image.Header{}, nil, err
			}
			return mapped.header, []*os.File{mapped.file()}, nil
		},
		attach: func(header image.Header, files []*os.File) ([]*os.File, error) {
			mapped, err = attachFile(files[0], header, o)
			if err != nil {
				return nil, err
			}
			return []*os.File{mapped.file()}, nil
		},
	})
	if err != nil {
		return nil, err
	}
	b.saveIfBuilt(ctx, mapped)
	shared := newShared[T](mapped)
	shared.server = server
	return shared, nil
}
