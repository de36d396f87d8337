package mappings

import (
	"errors"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

var pageSize = os.Getpagesize()

// HugePageSize is what one page of page table entries spans.
var HugePageSize = pageSize * (pageSize / 8)

// SpareAddresses returns how many bytes of addresses a quarantine or a cache of mappings may occupy. Under ulimit -v,
// addresses are scarce, and the Go heap needs them too.
func SpareAddresses() uint64 {
	const most = 4 * size.TiB
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_AS, &limit) != nil {
		return most
	}
	return min(most, limit.Cur/8)
}

// inaccessible are the mmap flags that reserve addresses and take no memory.
const inaccessible = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE

// MapAligned maps whole pages of a file, at a multiple of HugePageSize if the file can hold a huge page.
func MapAligned(fd, length, protection int) ([]byte, error) {
	area, err := reserveAligned(length)
	if err != nil {
		return nil, err
	}
	mapping, err := mmap(fd, unsafe.Pointer(&area[0]), length, protection, unix.MAP_SHARED|unix.MAP_FIXED)
	if err != nil {
		Unmap(area)
	}
	return mapping, err
}

// reserveAligned reserves addresses, at a multiple of HugePageSize if they can hold a huge page. The kernel uses huge
// pages only in such a mapping, and does not align it by itself. So reserveAligned takes a larger range, and unmaps the rest.
func reserveAligned(length int) ([]byte, error) {
	if length < HugePageSize {
		return mmap(-1, nil, length, unix.PROT_NONE, inaccessible)
	}
	area, err := mmap(-1, nil, length+HugePageSize-pageSize, unix.PROT_NONE, inaccessible)
	if err != nil {
		return nil, err
	}
	start := int(-uintptr(unsafe.Pointer(&area[0])) % uintptr(HugePageSize))
	Unmap(area[:start])
	Unmap(area[start+length:])
	return area[start:][:length], nil
}

// MapAt maps whole pages of a file at an address. It fails with EEXIST if any of the addresses is in use, or does not exist here.
//
//go:nocheckptr
func MapAt(address uintptr, fd, length, protection int) ([]byte, error) {
	// Without MAP_FIXED the address is a hint, which the kernel follows if it can.
	mapping, err := mmap(fd, unsafe.Add(nil, address), length, protection, unix.MAP_SHARED)
	if err == nil && uintptr(unsafe.Pointer(&mapping[0])) != address {
		Unmap(mapping)
		return nil, unix.EEXIST
	}
	return mapping, err
}

// EditPrivately lets edit change some pages of a read-only mapping of a file, for this process alone. The pages that it writes to are
// copied, and the others stay shared. The pages begin at that offset in the file.
func EditPrivately(pages []byte, fd, offset int, edit func()) error {
	_, err := unix.MmapPtr(fd, int64(offset), unsafe.Pointer(&pages[0]), uintptr(len(pages)),
		unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_FIXED)
	if err != nil {
		return err
	}
	edit()
	return unix.Mprotect(pages, unix.PROT_READ)
}

// MakeInaccessible releases a mapping's memory, and keeps its addresses reserved.
func MakeInaccessible(mapping []byte) error {
	_, err := mmap(-1, unsafe.Pointer(&mapping[0]), len(mapping), unix.PROT_NONE, inaccessible|unix.MAP_FIXED)
	return err
}

// cannotMoveAligned is set once mremap has failed to move to a reserved area, as it does before Linux 5.13. The kernel may
// have unmapped that area, and another mapping may be there by now. So the area is left alone, and no further one is lost.
var cannotMoveAligned atomic.Bool

// MovePages maps the pages of a shared mapping at new addresses, and moves their page table entries there, so that no
// access has to fault. The old addresses stay mapped, and the new ones are aligned as those of MapAligned are.
func MovePages(mapping []byte) ([]byte, error) {
	if len(mapping) < HugePageSize {
		return mremap(mapping, nil, 0)
	}
	if cannotMoveAligned.Load() {
		return nil, errors.ErrUnsupported
	}
	area, err := reserveAligned(len(mapping))
	if err != nil {
		return nil, err
	}
	moved, err := mremap(mapping, unsafe.Pointer(&area[0]), unix.MREMAP_FIXED)
	if err != nil {
		cannotMoveAligned.Store(true)
	}
	return moved, err
}

func mremap(mapping []byte, to unsafe.Pointer, flags int) ([]byte, error) {
	length := uintptr(len(mapping))
	start, err := unix.MremapPtr(unsafe.Pointer(&mapping[0]), length, to, length, unix.MREMAP_MAYMOVE|unix.MREMAP_DONTUNMAP|flags)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(start), length), nil
}

func mmap(fd int, at unsafe.Pointer, length, protection, flags int) ([]byte, error) {
	start, err := unix.MmapPtr(fd, 0, at, uintptr(length), protection, flags)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(start), length), nil
}

// Unmap frees addresses. It ignores a failure, which only a range that splits a mapping can cause.
func Unmap(area []byte) {
	if len(area) > 0 {
		_ = unix.MunmapPtr(unsafe.Pointer(unsafe.SliceData(area)), uintptr(len(area)))
	}
}
