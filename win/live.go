package win

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/fdpass"
	"github.com/onecopy-hpc/onecopy/internal/group"
	"github.com/onecopy-hpc/onecopy/internal/winopt"
	"github.com/onecopy-hpc/onecopy/win/internal/image"
	"github.com/onecopy-hpc/onecopy/win/internal/readers"
)

const liveLabel = "onecopy-live"

// Live is a named, shared value that any of its followers can replace while the others read it. [Shared] says what it may hold.
// Its methods are safe from several goroutines.
type Live[T any] struct {
	// These fields do not change after Follow.
	name        string
	options     options
	publication *publication
	server      *fdpass.Server
	stop        chan struct{} // closed by Close
	watching    sync.WaitGroup

	current atomic.Pointer[version[T]] // nil after Close
	mu      sync.Mutex                 // held while current changes
}

// version is one of the values that a Live has had, in this process.
type version[T any] struct {
	value      T
	generation uint64
	// tried is the latest generation that this process has tried to attach: this one, unless an attempt has failed.
	tried   atomic.Uint64
	readers *readers.Count
}

// Follow is [ShareNamed] for a value that is replaced from time to time, as a server's index is. It runs build only if no process
// follows the name yet. The name, with its latest value, lasts as long as any process follows it.
// Follow, ShareNamed and [LoadNamed] each have names of their own.
func Follow[T any](ctx context.Context, name string, build func(context.Context, *Arena) (T, error), opts ...Option) (_ *Live[T], err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("following value %q: %w", name, err)
		}
	}()
	o, err := applyOptions(forNamedValue, opts, group.Node{})
	if err := errors.Join(err, checkBuild(build)); err != nil {
		return nil, err
	}
	l := &Live[T]{name: name, options: o, stop: make(chan struct{})}
	b := l.builder(build, o)
	var first *mappedImage
	defer func() { _ = first.release() }()
	l.server, err = joinByName[T](ctx, name, namedKind[string]{
		label: liveLabel, files: publicationFiles,
		serve: fdpass.ServeUntilClosed, // if the name became free, a second value would get it, and replacements would reach only that one
		create: func(label string) (lockAddress string, _ []*os.File, err error) {
			first, err = sealed(b.loadOrBuild(ctx))
			if err != nil {
				return "", nil, err
			}
			files, err := l.join(createPublication(ctx, label, first))
			if err != nil {
				return "", nil, err
			}
			return l.publication.lockAddress, files, nil
		},
		attach: func(lockAddress string, files []*os.File) ([]*os.File, error) {
			return l.join(openPublication(lockAddress, files))
		},
	})
	if err != nil {
		return nil, err
	}
	l.watching.Go(l.watch)
	if b.built && o.Cached {
		l.saveFirst(ctx, b, first)
	}
	return l, nil
}

func (l *Live[T]) builder(build func(context.Context, *Arena) (T, error), o options) *builder[T] {
	return &builder[T]{build: build, label: valueLabel + ":" + l.name, options: o, mappers: 1}
}

// join takes over a publication that a call has just made or opened, and attaches its value. It returns the files to serve.
func (l *Live[T]) join(p *publication, err error) ([]*os.File, error) {
	if err != nil {
		return nil, err
	}
	l.publication = p
	if _, err := l.attachLatest(); err != nil {
		p.close()
		return nil, err
	}
	return p.files(), nil
}

// saveFirst saves the first value in the cache file, unless another follower is already replacing it.
func (l *Live[T]) saveFirst(ctx context.Context, b *builder[T], first *mappedImage) {
	if lock, err := fdpass.Listen(l.publication.lockAddress); err == nil {
		defer lock.Close()
		if l.publication.generation() == firstGeneration {
			b.saveIfBuilt(ctx, first)
		}
	}
}

// Acquire returns the latest value, which stays whole and valid until release is called, even if it is replaced or the Live is
// closed meanwhile. Any later use of it crashes the program, even of a string: keep a copy from [strings.Clone] instead.
// Further calls of release do nothing. After Close, Acquire returns the zero T.
//
// Acquire takes a few nanoseconds, and goroutines that call it at the same time do not slow each other down. So call it for each request.
// The first call after a replacement maps the new value, and the last release of an old value unmaps that.
func (l *Live[T]) Acquire() (value T, release func()) {
	// This function is small enough to be inlined, which keeps hold and release off the heap.
	var hold readers.Hold
	return l.acquire(&hold), hold.Release
}

func (l *Live[T]) acquire(hold *readers.Hold) (value T) {
	for {
		v := l.current.Load()
		if v == nil {
			return value
		}
		if !v.readers.Acquire(hold) {
			continue
		}
		// The publication's memory is read only now, when the version keeps it mapped.
		if l.publication.generation() == v.tried.Load() {
			return v.value
		}
		hold.Release()
		if old := l.update(); old != nil {
			go old.readers.Retire() // freeing a large value takes too long for a request
		}
	}
}

// update makes the latest value the current one, and returns the old one for the caller to retire. It returns nil if nothing has changed.
// If the latest value cannot be mapped, as for lack of descriptors, the old one stays, and Acquire does not try again.
func (l *Live[T]) update() (old *version[T]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	old = l.current.Load()
	if old == nil || l.publication.generation() == old.generation {
		return nil
	}
	generation, err := l.attachLatest()
	if err == nil {
		return old
	}
	if old.tried.Swap(generation) != generation {
		slog.Warn("onecopy: this process goes on with an old value until it can map the new one", "name", l.name, "error", err)
	}
	return nil
}

func (l *Live[T]) updateAndRetire() {
	if old := l.update(); old != nil {
		old.readers.Retire()
	}
}

// attachLatest sets l.current. It returns the generation that it has tried. The caller holds l.mu, or is Follow.
func (l *Live[T]) attachLatest() (generation uint64, err error) {
	p := l.publication
	generation, header, file, err := p.latest()
	if err != nil {
		return generation, err
	}
	mapped, err := attachFile(file, header, l.options)
	if err != nil {
		return generation, err
	}
	p.addUser()
	v := &version[T]{value: image.Root[T](mapped.memory.bytes, mapped.header), generation: generation}
	v.tried.Store(generation)
	v.readers = readers.New(func() {
		_ = mapped.release() // the last reader has no way to report an error
		p.removeUser()
	})
	l.current.Store(v)
	return generation, nil
}

// watchInterval is how long a follower that calls no Acquire may keep an old value in memory.
const watchInterval = 100 * time.Millisecond

// watch runs on a goroutine of its own, until Close.
func (l *Live[T]) watch() {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for {
		select {
		case <-l.stop:
			return
		case <-ticker.C:
			l.updateAndRetire()
			l.publication.cleanUpAfterDeath()
		}
	}
}

// Replace runs build in this process, and makes the result the value of every follower. Once it has returned, Acquire gives the new
// value in every process, and this process may exit. An old value is freed when its last reader has released it or died, so until
// then the node needs memory for both. If Replace fails, or its process dies, the old value stays.
//
// Calls of Replace for one name take turns, in whichever processes they are. The new value may be made from parts of the old one.
// Replace removes the cache file that this process gave to Follow, which is now out of date. To save the new value, pass [CacheFile]
// with the new value's version. The other options are added to those of Follow.
// A follower that cannot map the new value, as for lack of descriptors, warns through [log/slog], and keeps the old one until it can.
func (l *Live[T]) Replace(ctx context.Context, build func(context.Context, *Arena) (T, error), opts ...Option) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("replacing value %q: %w", l.name, err)
		}
	}()
	inherit := func(o *winopt.Options) { *o = l.options.withoutCache().Options }
	o, err := applyOptions(forNamedValue, append([]Option{inherit}, opts...), group.Node{})
	if err := errors.Join(err, checkBuild(build)); err != nil {
		return err
	}
	if l.current.Load() == nil {
		return errLiveClosed
	}
	// Nobody answers on the lock's address, so this waits until its holder has closed it or died.
	lock, _, _, err := bindOrFetch(ctx, l.publication.lockAddress, 0)
	if err != nil {
		return err
	}
	defer lock.Close()
	b := l.builder(build, o)
	// The new value may point into the old one, which must then outlast the copy.
	_, releaseOld := l.Acquire()
	defer releaseOld()
	mapped, err := sealed(b.run(ctx))
	releaseOld()
	if err != nil {
		return err
	}
	defer func() { _ = mapped.release() }()
	if err := l.publish(mapped, o); err != nil {
		return err
	}
	l.updateAndRetire()
	b.saveIfBuilt(ctx, mapped)
	return nil
}

// errLiveClosed matches ErrClosed, whose own text speaks of a window. The precision of 0 leaves that text out.
var errLiveClosed = fmt.Errorf("it is closed%.0w", ErrClosed)

func (l *Live[T]) publish(mapped *mappedImage, replacing options) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current.Load() == nil {
		return errLiveClosed
	}
	for _, o := range []options{l.options, replacing} {
		if o.Cached {
			cacheOf[T](o).remove() // otherwise a restart would go back to an old value, if the new one is not saved
		}
	}
	return l.publication.publish(mapped)
}

// Close stops following the name, without waiting for any other process or for readers. A value that has been acquired stays valid
// until it is released. Close may be called again.
func (l *Live[T]) Close() error {
	l.mu.Lock()
	last := l.current.Swap(nil)
	l.mu.Unlock()
	if last == nil {
		return nil
	}
	close(l.stop)
	l.watching.Wait()
	_ = l.server.Close() // it does not stop by itself
	last.readers.Retire()
	l.publication.close()
	return nil
}
