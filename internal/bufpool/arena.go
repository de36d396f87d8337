package bufpool

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/internal/sharedbuf"
	"github.com/onecopy-hpc/onecopy/shm"
)

// label is the name under which /proc and shmtop show an arena.
const label = "onecopy-buffers"

var pageSize = os.Getpagesize()

// arena is a sparse segment that holds buffers. Only the pages of open buffers take memory, and the last page.
//
//	| buffers and free spans, each of whole pages | a page that ends with the sharedbuf.CloseCount |
type arena struct {
	// These fields never change.
	segment *shm.Segment
	bytes   []byte // the mapping, or under -race the detector's view of it
	unwatch func()
	closes  *sharedbuf.CloseCount

	// The pool's lock guards these.
	free freeList
	open int // how many buffers are open; the arena is closed with the last of them
}

// newArena returns an arena with room for so many bytes of whole pages.
func newArena(room int) (_ *arena, err error) {
	segment, err := shm.Create(label, room+pageSize)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = segment.Close()
		}
	}()
	mapping, err := segment.Map(shm.ReadWrite)
	if err != nil {
		return nil, err
	}
	if _, err := segment.Reserve(context.Background(), room, pageSize, shm.HugePagesOff); err != nil {
		return nil, err
	}
	a := &arena{segment: segment, closes: sharedbuf.NewCloseCount(mapping), free: freeList{{0, room}}}
	a.bytes, a.unwatch, err = race.Watch(segment.File(), mapping)
	if err != nil {
		return nil, err
	}
	sharedbuf.Register(a.bytes, a.fd(), a.closes)
	return a, nil
}

func (a *arena) fd() int { return int(a.segment.File().Fd()) }

func (a *arena) pages(s span) []byte { return a.bytes[s.start:s.end] }

// release makes a span inaccessible, and frees its memory even where peers have mapped it. The span then holds zeros.
func (a *arena) release(s span) error {
	protectErr := unix.Mprotect(a.pages(s), unix.PROT_NONE)
	punchErr := unix.Fallocate(a.fd(), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(s.start), int64(s.len()))
	if err := errors.Join(protectErr, punchErr); err != nil {
		return fmt.Errorf("freeing a buffer (see vm.max_map_count): %w", err)
	}
	return nil
}

// reuse makes a released span available again. If that fails, only its addresses are lost. The caller holds the pool's lock.
func (a *arena) reuse(s span) {
	err := unix.Mprotect(a.pages(s), unix.PROT_READ|unix.PROT_WRITE)
	if err == nil {
		a.free.put(s)
	}
}

func (a *arena) close() error {
	sharedbuf.Unregister(a.bytes)
	a.unwatch()
	return a.segment.Close()
}
