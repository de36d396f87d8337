// Package shm makes segments: pieces of memory that several processes on one machine map at once.
//
// A segment from [Create] has no name. It travels as a descriptor, by [Segment.Offer] and [Fetch], and the kernel
// frees it when its last holder closes it or dies. One from [CreateNamed] is a file that other languages can open.
//
// A new segment is zeroed, and takes memory as it is touched. Touching more than the machine, the cgroup or
// /dev/shm allows gets a process killed, so call [Segment.Reserve] first, which returns an error instead.
package shm

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/fdpass"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/internal/sharedbuf"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// MaxSize is the size of the largest segment, half of what a process can address.
const MaxSize = 64 * size.TiB

// ErrClosed is returned for a segment that has been closed.
var ErrClosed = errors.New("the segment is closed")

// Access is what a process may do with its mapping.
type Access int

// The kinds of access.
const (
	ReadOnly  Access = unix.PROT_READ
	ReadWrite Access = unix.PROT_READ | unix.PROT_WRITE
)

// Segment is one process's handle on a piece of shared memory. Its methods are safe from several goroutines.
type Segment struct {
	// These fields never change.
	file   *os.File // kept open, so that an unprivileged monitor can read the size through /proc/PID/fd
	size   int
	named  bool // it is a file in /dev/shm
	pooled bool // its pages come from the huge page pool

	unchecked atomic.Int64 // the bytes of small reservations since memory was last checked for them

	mu         sync.RWMutex // guards the fields below; held for reading while a system call uses the mapping
	closed     bool
	path       string // of a named segment
	access     Access // zero until mapped
	mapping    []byte // whole pages; nil if the size is zero
	numaNodes  int    // how many NUMA nodes the pages are interleaved over, or zero
	smallPages bool   // AvoidHugePages was called
}

// Create makes a segment without a name, whose size nobody can change. The label only shows in /proc and in shmtop.
func Create(label string, bytes int) (*Segment, error) {
	return createMemfd(label, bytes, 0)
}

func createMemfd(label string, bytes, flags int) (*Segment, error) {
	if err := checkSize(bytes); err != nil {
		return nil, err
	}
	file, err := mappings.CreateMemfd(label, flags)
	if err != nil {
		return nil, fmt.Errorf("creating a segment: %w", err)
	}
	s := &Segment{file: file, size: bytes, pooled: flags&unix.MFD_HUGETLB != 0}
	err = mappings.FixSize(file, bytes)
	if err != nil {
		_ = s.Close()
		return nil, fmt.Errorf("creating a segment of %s: %w", size.Format(bytes), err)
	}
	return s, nil
}

func checkSize(bytes int) error {
	if bytes < 0 || bytes > MaxSize {
		return fmt.Errorf("a segment cannot have %d bytes: the size must be from 0 to %s", bytes, size.Format(MaxSize))
	}
	return nil
}

// FromFile makes a Segment from a descriptor that came from another process. It takes ownership of the file, and closes
// it if it fails. The path is the sender's [Segment.Path].
func FromFile(file *os.File, path string) (*Segment, error) {
	var stat unix.Stat_t
	var filesystem unix.Statfs_t
	err := fdpass.Control(file, func(fd int) error {
		return errors.Join(unix.Fstat(fd, &stat), unix.Fstatfs(fd, &filesystem))
	})
	if err == nil && stat.Mode&unix.S_IFMT != unix.S_IFREG {
		err = errors.New("it is not a regular file")
	}
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("%s cannot be a segment: %w", file.Name(), err)
	}
	return &Segment{file: file, size: int(stat.Size), named: path != "", path: path, pooled: filesystem.Type == unix.HUGETLBFS_MAGIC}, nil
}

// File returns the segment's descriptor, to pass to a child or over a socket. Do not close it: the segment does.
func (s *Segment) File() *os.File { return s.file }

// Size returns the segment's length in bytes.
func (s *Segment) Size() int { return s.size }

// Path returns the file of a named segment, and "" for any other.
func (s *Segment) Path() string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.path
}

// Map maps the whole segment and returns its bytes, which are valid until Close. A segment is mapped only once.
// One that can hold a huge page starts on a multiple of [HugePageSize].
func (s *Segment) Map(access Access) ([]byte, error) { return s.MapAt(0, access) }

// MapAt is Map at an address, for a segment that holds pointers into itself. The address is a multiple of the page size, or 0 for any.
// If this process cannot have that address, the error is [fs.ErrExist], and another may be tried. The address of a segment
// that has been closed can be had again, and the slices of that segment then reach this one.
func (s *Segment) MapAt(address uintptr, access Access) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return nil, ErrClosed
	case s.access != 0:
		return nil, errors.New("the segment is already mapped")
	case access != ReadOnly && access != ReadWrite:
		return nil, fmt.Errorf("access %d is neither ReadOnly nor ReadWrite", access)
	case address%uintptr(pageSize) != 0:
		return nil, fmt.Errorf("address %#x is not the start of a page", address)
	case s.size == 0:
		s.access = access
		return []byte{}, nil
	}
	err := s.mapFile(address, access)
	if errors.Is(err, unix.ENOMEM) {
		retired.release()
		err = s.mapFile(address, access)
	}
	switch {
	case errors.Is(err, unix.ENOMEM) && s.pooled:
		return nil, fmt.Errorf("the huge page pool (vm.nr_hugepages) has fewer than the %d free pages that %s needs: %w",
			s.size/HugePageSize, size.Format(s.size), err)
	case errors.Is(err, unix.ENOMEM):
		return nil, fmt.Errorf("mapping %s (see ulimit -v and vm.max_map_count): %w", size.Format(s.size), err)
	case err != nil:
		return nil, fmt.Errorf("mapping %s: %w", size.Format(s.size), err)
	}
	s.access = access
	if access == ReadOnly {
		mappings.SetReadOnly(s.mapping)
	}
	return s.mapping[:s.size:s.size], nil
}

// mapFile sets s.mapping, and lets the node's other ranks read messages straight from it. The caller holds s.mu.
func (s *Segment) mapFile(address uintptr, access Access) error {
	return fdpass.Control(s.file, func(fd int) (err error) {
		if length := roundUp(s.size, pageSize); address == 0 {
			s.mapping, err = mappings.MapAligned(fd, length, int(access))
		} else {
			retired.releaseAt(address)
			s.mapping, err = mappings.MapAt(address, fd, length, int(access))
		}
		if err == nil {
			sharedbuf.Register(s.mapping, fd, nil)
		}
		return err
	})
}

// Seal makes this process's mapping read-only, so that a store faults. From Linux 5.1 on, it also stops every process
// from making a new writable mapping of an unnamed segment. A draft's file gets mode 0400, which stops every user but
// root. Writable mappings that other processes already have stay writable.
func (s *Segment) Seal() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return ErrClosed
	}
	if s.mapping != nil {
		mappings.SetReadOnly(s.mapping)
		if err := unix.Mprotect(s.mapping, unix.PROT_READ); err != nil {
			return fmt.Errorf("making a segment read-only: %w", err)
		}
		s.access = ReadOnly
	}
	if s.isDraft() {
		return s.file.Chmod(sealedMode)
	}
	if s.named { // others use the file, and it may be another program's
		return nil
	}
	if err := s.addSeals(unix.F_SEAL_FUTURE_WRITE); err != nil && !errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("sealing a segment: %w", err)
	}
	return nil
}

func (s *Segment) addSeals(seals int) error {
	return fdpass.Control(s.file, func(fd int) error {
		_, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
		return err
	})
}

// Close releases the segment in this process, and does not affect other processes that hold it. It may be called again.
// The addresses stay inaccessible for a while, so that a stale slice faults rather than reaching a later segment.
func (s *Segment) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	var err error
	if s.mapping != nil {
		sharedbuf.Unregister(s.mapping)
		err = retired.add(s.mapping)
		s.mapping = nil
	}
	err = errors.Join(err, s.file.Close())
	if s.named {
		// This fails while others hold the segment. The last of them removes it.
		_ = removeIfStale(s.path)
	}
	return err
}

// checkWritable fails unless the segment is mapped for writing. The caller holds s.mu.
func (s *Segment) checkWritable() error {
	if s.closed {
		return ErrClosed
	}
	if s.access != ReadWrite {
		return errors.New("the segment is not mapped for writing")
	}
	return nil
}

func roundUp(n, unit int) int   { return roundDown(n+unit-1, unit) }
func roundDown(n, unit int) int { return n - n%unit }
