package comm

import (
	"fmt"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/bufpool"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/shm"
)

// Buffer is an array in memory that the node's other ranks can map. Its methods are safe from several goroutines.
type Buffer[T any] struct {
	memory bufpool.Buffer // unused if data is empty
	data   []T
	closed atomic.Bool
}

// Alloc returns a buffer of n zeroed elements, as MPI_Alloc_mem does. It is local, not collective.
//
// Any part of the buffer works wherever a slice does, on any communicator. A rank on the same node receives a large
// message from it with one copy and no system call, even where ptrace rules forbid cross-memory attach. The same holds
// for the memory of a window or table. It makes no difference where the receive's own buffer lies.
//
// The memory is reserved in whole pages, so no later access can fail. If it does not fit, the error is a
// [*shm.HeadroomError]. The garbage collector does not free a buffer: call [Buffer.Close].
func Alloc[T any](c *Comm, n int) (*Buffer[T], error) {
	b := &Buffer[T]{data: []T{}}
	if err := b.allocate(c, n); err != nil {
		return nil, fmt.Errorf("allocating a buffer: %w", err)
	}
	return b, nil
}

func (b *Buffer[T]) allocate(c *Comm, n int) error {
	if c.closed.Load() || c.job.world.closed.Load() {
		return ErrClosed
	}
	bytes, err := elem.BytesIn[T](n, shm.MaxSize)
	if err != nil || bytes == 0 {
		return err
	}
	b.memory, err = bufpool.Alloc(bytes)
	if err != nil {
		return err
	}
	b.data = elem.Slice[T](b.memory.Bytes()[:bytes])
	return nil
}

// Data returns the elements, or nil after Close. The slice has no spare capacity. Any use of it after Close crashes the
// program.
func (b *Buffer[T]) Data() []T {
	if b.closed.Load() {
		return nil
	}
	return b.data
}

// Close frees the buffer's memory at once. Every operation that uses the buffer must have finished. Close may be called
// again, and after the communicator has been closed.
func (b *Buffer[T]) Close() error {
	alreadyClosed := b.closed.Swap(true)
	if alreadyClosed || len(b.data) == 0 {
		return nil
	}
	return b.memory.Close()
}
