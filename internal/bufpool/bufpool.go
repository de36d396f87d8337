// Package bufpool allocates the buffers of comm.Alloc. A buffer is a run of whole pages in an arena, which is a segment that
// holds many, so that the descriptors of a process and the mappings of its peers grow only with the logarithm of the bytes.
// The package is safe for concurrent use.
package bufpool

import (
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/gclimit"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/shm"
)

const (
	// The room in a new arena is at least firstArenaRoom, doubled for each open arena up to maxDoublings times.
	firstArenaRoom = 4 * size.MiB
	maxDoublings   = 18

	// The bounds on the quarantine. Each buffer in it splits a mapping, and keeps its page tables.
	maxQuarantined      = 1024
	maxQuarantinedBytes = size.GiB
)

// Buffer is an open buffer.
type Buffer struct {
	arena *arena
	span  span
}

// closedBuffer is a buffer whose addresses stay inaccessible, so that a stale slice faults rather than reaching a later buffer.
type closedBuffer struct {
	Buffer
	forget   func() // ends the explanation of such a fault
	released bool   // its pages are known to hold zeros
}

// pool is the state of a process's buffers.
type pool struct {
	mu               sync.Mutex // guards the fields below; not held while pages are allocated or freed
	arenas           []*arena
	quarantine       []closedBuffer // oldest first
	quarantinedBytes int
}

var buffers pool

// Alloc returns a zeroed buffer of at least so many bytes, from 1 to shm.MaxSize. Its memory is reserved, as a window's is.
func Alloc(bytes int) (Buffer, error) {
	b, err := buffers.take(roundUp(bytes, pageSize))
	if err != nil {
		return Buffer{}, err
	}
	if _, err := b.arena.segment.Reserve(context.Background(), b.span.start, b.span.len(), shm.HugePagesPreferred); err != nil {
		_ = b.Close()
		return Buffer{}, err
	}
	gclimit.Taken(bytes)
	return b, nil
}

// Bytes returns the buffer's pages.
func (b Buffer) Bytes() []byte { return b.arena.pages(b.span) }

// Close frees the buffer's memory. It must be called only once.
func (b Buffer) Close() error {
	forget := mappings.SetBufferClosed(b.Bytes()) // first, so that a fault in another goroutine is explained
	buffers.mu.Lock()
	b.arena.closes.Increment()
	buffers.mu.Unlock()
	err := b.arena.release(b.span)
	return errors.Join(err, buffers.retire(closedBuffer{b, forget, err == nil}))
}

// take finds addresses for a buffer of whole pages, in a new arena if necessary.
func (p *pool) take(length int) (Buffer, error) {
	alignment := pageSize
	if length >= shm.HugePageSize {
		alignment = shm.HugePageSize
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := 0; ; i++ {
		if i == len(p.arenas) {
			if err := p.grow(length); err != nil {
				return Buffer{}, err
			}
		}
		a := p.arenas[i]
		s, fits := a.free.take(length, alignment)
		if fits {
			a.open++
			return Buffer{a, s}, nil
		}
	}
}

// grow adds an arena with room for at least length bytes. The caller holds p.mu.
func (p *pool) grow(length int) error {
	room := max(length, firstArenaRoom<<min(len(p.arenas), maxDoublings))
	a, err := newArena(room)
	for errors.Is(err, unix.ENOMEM) && room > length { // under ulimit -v, a smaller arena may still fit
		room = max(length, room/2)
		a, err = newArena(room)
	}
	if err == nil {
		p.arenas = append(p.arenas, a)
	}
	return err
}

// retire puts a buffer into the quarantine, and closes its arena if no other buffer in that is open.
func (p *pool) retire(b closedBuffer) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.quarantine) >= maxQuarantined || p.quarantinedBytes > maxQuarantinedBytes {
		p.expireOldest()
	}
	p.quarantine = append(p.quarantine, b)
	p.quarantinedBytes += b.span.len()
	b.arena.open--
	if b.arena.open > 0 {
		return nil
	}
	p.arenas = slices.DeleteFunc(p.arenas, func(a *arena) bool { return a == b.arena })
	return b.arena.close()
}

// expireOldest lets the addresses of the oldest closed buffer be used again. The caller holds p.mu.
func (p *pool) expireOldest() {
	oldest := p.quarantine[0]
	p.quarantine[0] = closedBuffer{}
	p.quarantine = p.quarantine[1:]
	p.quarantinedBytes -= oldest.span.len()
	oldest.forget()
	if oldest.released && oldest.arena.open > 0 {
		oldest.arena.reuse(oldest.span)
	}
}
