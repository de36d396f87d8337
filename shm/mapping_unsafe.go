package shm

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// inaccessible are the mmap flags that reserve addresses and take no memory.
const inaccessible = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE

// mapAligned maps whole pages of a file, at a multiple of HugePageSize if the file can hold a huge page. The kernel
// uses huge pages only in such a mapping, and does not align it by itself. So mapAligned reserves a larger range, maps
// the file inside it, and unmaps the rest.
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

// makeInaccessible releases a mapping's memory, and keeps its addresses reserved.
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

// unmap frees addresses that hold no memory. It ignores a failure, which would leak only addresses.
func unmap(area []byte) {
	if len(area) > 0 {
		_ = unix.MunmapPtr(unsafe.Pointer(unsafe.SliceData(area)), uintptr(len(area)))
	}
}
