package shm

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// inaccessible are the flags of a mapping that takes addresses and no memory.
const inaccessible = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE

// mapAligned maps whole pages of a file. The kernel uses huge pages only in a mapping that is aligned for them,
// and does not align it unasked.
func mapAligned(fd, length, protection int) ([]byte, error) {
	slack := 0
	if length >= HugePageSize {
		slack = HugePageSize - pageSize
	}
	area, err := mmap(-1, nil, length+slack, unix.PROT_NONE, inaccessible)
	if errors.Is(err, unix.ENOMEM) {
		retired.release()
		area, err = mmap(-1, nil, length+slack, unix.PROT_NONE, inaccessible)
	}
	if err != nil {
		return nil, err
	}
	start := 0
	if slack > 0 {
		start = int(-uintptr(unsafe.Pointer(&area[0])) % uintptr(HugePageSize))
	}
	mapping, err := mmap(fd, &area[start], length, protection, unix.MAP_SHARED|unix.MAP_FIXED)
	if err != nil {
		unmap(area)
		return nil, err
	}
	unmap(area[:start])
	unmap(area[start+length:])
	return mapping, nil
}

// makeInaccessible lets go of a mapping's memory but not of its addresses.
func makeInaccessible(mapping []byte) error {
	_, err := mmap(-1, &mapping[0], len(mapping), unix.PROT_NONE, inaccessible|unix.MAP_FIXED)
	return err
}

func mmap(fd int, at *byte, length, protection, flags int) ([]byte, error) {
	start, err := unix.MmapPtr(fd, 0, unsafe.Pointer(at), uintptr(length), protection, flags)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(start), length), nil
}

// unmap frees addresses that hold no memory, so a failure loses nothing else.
func unmap(area []byte) {
	if len(area) > 0 {
		_ = unix.MunmapPtr(unsafe.Pointer(unsafe.SliceData(area)), uintptr(len(area)))
	}
}
