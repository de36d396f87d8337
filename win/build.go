package win

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
	"runtime/metrics"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/group"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/win/internal/image"
)

const valueLabel = "onecopy-value"

// builder makes the image of a T in this process, from the cache file or with the user's build function.
type builder[T any] struct {
	build   func(context.Context, *Arena) (T, error)
	label   string
	options options
	mappers int // how many processes will map the image
	// The ranks that wait for the build, as for group.BeginLoader.
	group   *group.Group
	waiting []int

	built bool // the image has come from the build function, and not from the cache file
}

// maxRootBytes bounds the size of T itself, which is passed by value.
const maxRootBytes = size.MiB

// checkBuild fails unless a build function can give a shared value.
func checkBuild[T any](build func(context.Context, *Arena) (T, error)) error {
	if build == nil {
		return errors.New("the build function is nil")
	}
	if bytes := elem.Size[T](); bytes > maxRootBytes {
		return fmt.Errorf("type %.100s has %s, which each process would copy: share a pointer to it", reflect.TypeFor[T](), size.Format(bytes))
	}
	return image.Check(reflect.TypeFor[T]())
}

// loadOrBuild returns an image that is not sealed yet.
func (b *builder[T]) loadOrBuild(ctx context.Context) (*mappedImage, error) {
	if b.options.Cached {
		// Whatever is wrong with the file, the build is the remedy. If memory is short, the build reports that too.
		if mapped, err := cacheOf[T](b.options).load(ctx, b.label, b.mappers); err == nil {
			return mapped, nil
		}
	}
	return b.run(ctx)
}

// minGarbageToFree is how much a build must have allocated for a forced garbage collection to be worth its time.
const minGarbageToFree = 4 * size.MiB

// run calls the build function, and returns an image that is not sealed yet. It gives the builder's own copy back to the system.
func (b *builder[T]) run(ctx context.Context) (*mappedImage, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	before := heapAllocated()
	mapped, err := b.buildAndCopy(ctx)
	if heapAllocated()-before >= minGarbageToFree {
		debug.FreeOSMemory()
	}
	b.built = err == nil
	return mapped, err
}

func heapAllocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func (b *builder[T]) buildAndCopy(ctx context.Context) (*mappedImage, error) {
	arena, err := newArena(ctx, b.label, b.options)
	if err != nil {
		return nil, err
	}
	defer arena.close()
	root := new(T)
	err = runGuarded(b.group, b.waiting, "build function", func() (err error) {
		*root, err = b.build(ctx, arena)
		return err
	})
	if err != nil {
		return nil, err
	}
	return arena.finish(reflect.ValueOf(root), b.mappers)
}

// saveIfBuilt writes the cache file, if there is to be one and the image did not come from it.
func (b *builder[T]) saveIfBuilt(ctx context.Context, mapped *mappedImage) {
	if b.built && b.options.Cached {
		cacheOf[T](b.options).saveOrWarn(ctx, mapped)
	}
}

// sealed seals the image that a call has just made, or passes on its error.
func sealed(mapped *mappedImage, err error) (*mappedImage, error) {
	if err == nil {
		err = mapped.memory.segment.Seal()
	}
	if err != nil {
		_ = mapped.release()
		return nil, err
	}
	return mapped, nil
}
