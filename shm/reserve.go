package shm

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/fdpass"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// reserveStep is how much Reserve allocates before it checks the context and the free memory again. Other processes may
// be using up the memory at the same time.
const reserveStep = 64 * size.MiB

// Reserve allocates the memory for a range of a segment that is mapped for writing, so that touching it cannot fail.
// It keeps the contents. The pages come from the caller's NUMA node and are charged to the caller's cgroup.
// It returns how many of the bytes are in huge pages. If they do not fit in memory, the error is a [*HeadroomError].
func (s *Segment) Reserve(ctx context.Context, offset, length int, huge HugePages) (hugeBytes int, err error) {
	if offset < 0 || length < 0 || length > s.size-offset {
		return 0, fmt.Errorf("cannot reserve %d bytes at offset %d of a segment of %d", length, offset, s.size)
	}
	step := roundUp(reserveStep, HugePageSize)
	var limits memoryLimits
	if err := s.checkSmallReservations(&limits, length); err != nil {
		return 0, err
	}
	for start, end := offset, offset+length; start < end; {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		stop := min(end, roundDown(start+step, HugePageSize))
		got, err := s.reserveRange(&limits, start, stop, end-start, huge)
		if err != nil {
			return 0, err
		}
		hugeBytes += got
		start = stop
	}
	return hugeBytes, nil
}

// checkSmallReservations keeps many reservations, each too small to be checked, from exceeding a limit together. Whenever
// they add up to smallestChecked, it requires room for as much again.
func (s *Segment) checkSmallReservations(limits *memoryLimits, length int) error {
	if length >= smallestChecked {
		return nil
	}
	unchecked := s.unchecked.Add(int64(length))
	if unchecked < smallestChecked {
		return nil
	}
	err := s.checkRoom(limits, smallestChecked, 0)
	if err == nil {
		s.unchecked.Store(0)
	}
	return err
}

// CheckRoom returns an error unless all of the segment can be reserved now, with extra bytes of memory to spare. Call
// it before several processes each reserve a part, so that none starts an allocation that cannot finish.
func (s *Segment) CheckRoom(extra int) error {
	return s.checkRoom(new(memoryLimits), s.size, extra)
}

func (s *Segment) checkRoom(limits *memoryLimits, bytes, extra int) error {
	if s.pooled {
		return nil // mmap has already reserved its pages in the pool
	}
	var stat unix.Stat_t
	if err := fdpass.Control(s.file, func(fd int) error { return unix.Fstat(fd, &stat) }); err != nil {
		return err
	}
	const blockSize = 512
	bytes = max(0, min(bytes, s.size-int(stat.Blocks)*blockSize)) // pages that are already allocated need no room
	if bytes == 0 && extra == 0 {
		return nil
	}
	if s.named {
		if err := s.checkNamedSpace(bytes); err != nil {
			return err
		}
	}
	return limits.check(bytes, extra)
}

// reserveRange is one step of Reserve, which has remaining bytes left to do, this range included. If those bytes fit in
// memory, reserveRange allocates huge pages where it can, and small pages for the rest of the range.
func (s *Segment) reserveRange(limits *memoryLimits, start, end, remaining int, huge HugePages) (hugeBytes int, err error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if err := s.checkWritable(); err != nil {
		return 0, err
	}
	if err := s.checkRoom(limits, remaining, 0); err != nil {
		return 0, err
	}
	if s.pooled {
		return end - start, s.allocate(start, end)
	}
	first, last := roundUp(start, HugePageSize), roundDown(end, HugePageSize)
	if huge == HugePagesOff || first >= last {
		return 0, s.allocate(start, end)
	}
	covered := start // everything below this offset has been allocated
	for i, outcome := range s.reserveHuge(first, last) {
		if outcome != nil && huge == HugePagesRequired {
			return 0, fmt.Errorf("huge pages are required, but the kernel gave none (memory may be fragmented, "+
				"or transparent huge pages unavailable): %w", outcome)
		}
		if page := first + i*HugePageSize; outcome == nil {
			if err := s.allocate(covered, page); err != nil {
				return 0, err
			}
			covered = page + HugePageSize
			hugeBytes += HugePageSize
		}
	}
	return hugeBytes, s.allocate(covered, end)
}

// allocate reserves a range in the segment's own page size.
func (s *Segment) allocate(start, end int) error {
	if start == end {
		return nil
	}
	unit := pageSize
	if s.pooled {
		unit = HugePageSize
	}
	// Unlike fallocate, MADV_POPULATE_WRITE obeys AvoidHugePages, and saves a later fault for each page. But it needs
	// Linux 5.14, and does not say why it failed, so fallocate is the fallback.
	if unix.Madvise(s.mapping[roundDown(start, unit):roundUp(end, unit)], unix.MADV_POPULATE_WRITE) == nil {
		return nil
	}
	if s.smallPages && !s.pooled {
		s.touchEach(start, end)
	}
	return s.fallocate(start, end, unit)
}

// touchEach allocates small pages through page faults, which obey AvoidHugePages. It stops at the first that fails.
func (s *Segment) touchEach(start, end int) {
	for offset := roundDown(start, pageSize); offset < end; offset += pageSize {
		if err := touch(s.mapping[offset:]); err != nil {
			return
		}
	}
}

func (s *Segment) fallocate(start, end, unit int) error {
	// Older kernels undo the whole fallocate at any signal, and the Go runtime sends itself many. So halve the step
	// until a call finishes between two signals.
	for step := max(unit, 2*size.MiB); start < end; {
		stop := min(end, start+step)
		err := fdpass.Control(s.file, func(fd int) error { return unix.Fallocate(fd, 0, int64(start), int64(stop-start)) })
		if errors.Is(err, unix.EINTR) {
			step = max(unit, step/2)
			continue
		}
		if errors.Is(err, unix.ENOSPC) && s.named {
			if full := s.checkNamedSpace(end - start); full != nil {
				return full
			}
		}
		if err != nil {
			return fmt.Errorf("reserving memory for a segment of %s: %w", size.Format(s.size), err)
		}
		start = stop
	}
	return nil
}
