package shm

import (
	"errors"
	"fmt"
	"math/bits"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	maxNUMANodes     = 1024
	mpolInterleave   = 3      // MPOL_INTERLEAVE
	mpolAllowedNodes = 1 << 2 // MPOL_F_MEMS_ALLOWED
)

// Interleave spreads the pages that are allocated from now on over the NUMA nodes that this process may use.
// Every process that will reserve a part calls it, after mapping the segment for writing.
func (s *Segment) Interleave() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkWritable(); err != nil || s.mapping == nil {
		return err
	}
	var allowed [maxNUMANodes / 64]uint64
	_, _, errno := unix.Syscall6(unix.SYS_GET_MEMPOLICY, 0, uintptr(unsafe.Pointer(&allowed)), maxNUMANodes, 0, mpolAllowedNodes, 0)
	if errno == 0 {
		// mbind reads one bit fewer than its maxnode argument says.
		_, _, errno = unix.Syscall6(unix.SYS_MBIND, uintptr(unsafe.Pointer(&s.mapping[0])), uintptr(len(s.mapping)),
			mpolInterleave, uintptr(unsafe.Pointer(&allowed)), maxNUMANodes+1, 0)
	}
	if errno != 0 {
		if nodes, _ := filepath.Glob("/sys/devices/system/node/node[0-9]*"); len(nodes) <= 1 || errors.Is(errno, unix.ENOSYS) {
			return nil // there is nothing to spread over
		}
		return fmt.Errorf("interleaving over NUMA nodes (a container needs CAP_SYS_NICE for it): %w", errno)
	}
	s.numaNodes = 0
	for _, word := range allowed {
		s.numaNodes += bits.OnesCount64(word)
	}
	return nil
}
