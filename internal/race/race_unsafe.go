//go:build race

package race

import (
	"math/bits"
	"os"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

func releaseMerge(word *uint64) { runtime.RaceReleaseMerge(unsafe.Pointer(word)) }
func acquire(word *uint64)      { runtime.RaceAcquire(unsafe.Pointer(word)) }

// maxWatched is the largest segment that Watch handles. The detector's shadow memory takes twice a segment's size,
// even if the segment's pages were never touched.
const maxWatched = 256 * size.MiB

// heapMapping is a segment mapped over an allocation on the Go heap, because the detector checks only heap addresses.
// It tells accesses apart by address, so all ranks of the process share one heapMapping for a segment.
type heapMapping struct {
	allocation []byte
	start, end int // of the pages that are mapped over
	users      int
}

type fileID struct{ device, inode uint64 }

var (
	heapMappingsMu sync.Mutex
	heapMappings   = map[fileID]*heapMapping{}
)

// Watch returns the bytes of a segment's writable mapping at an address where the detector checks them, until
// unwatch is called. If the ranks are processes, or the segment is too large, it returns the mapping itself.
func Watch(file *os.File, mapping []byte) (watched []byte, unwatch func(), err error) {
	if !inProcess.Load() || len(mapping) == 0 || len(mapping) > maxWatched {
		return mapping, func() {}, nil
	}
	heapMappingsMu.Lock()
	defer heapMappingsMu.Unlock()
	var stat unix.Stat_t
	err = unix.Fstat(int(file.Fd()), &stat)
	id := fileID{stat.Dev, stat.Ino}
	m := heapMappings[id]
	if err == nil && m == nil {
		m, err = mapOverHeap(int(file.Fd()), mapping)
	}
	if err != nil {
		return mapping, func() {}, os.NewSyscallError("mapping a window for the race detector", err)
	}
	heapMappings[id] = m
	m.users++
	return m.allocation[m.start:][:len(mapping):len(mapping)], func() { unwatchFile(id) }, nil
}

// mapOverHeap maps a segment over a new heap allocation. It keeps the alignment of mapping, which the window's options
// may have asked for.
func mapOverHeap(fd int, mapping []byte) (*heapMapping, error) {
	page := os.Getpagesize()
	length := (len(mapping) + page - 1) / page * page
	alignment := 1 << min(bits.TrailingZeros(uint(uintptr(unsafe.Pointer(&mapping[0])))), bits.Len(uint(length))-1)
	allocation := make([]byte, length+alignment)
	start := int(-uintptr(unsafe.Pointer(&allocation[0])) % uintptr(alignment))
	restoreBeforeReuse(&allocation[0], start, length)
	m := &heapMapping{allocation: allocation, start: start, end: start + length}
	return m, mapOver(allocation[m.start:m.end], fd, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
}

// restoreBeforeReuse gives the heap ordinary pages back once no slice refers to the allocation.
// It needs a finalizer, since a cleanup runs only after the allocation has been freed.
func restoreBeforeReuse(allocation *byte, start, length int) {
	runtime.SetFinalizer(allocation, func(allocation *byte) {
		pages := unsafe.Slice(allocation, start+length)[start:]
		if mapOver(pages, -1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS) != nil {
			restoreBeforeReuse(allocation, start, length)
		}
	})
}

// unwatchFile unmaps the segment when its last user is done, so that a stale slice faults as it does without the
// detector.
func unwatchFile(id fileID) {
	heapMappingsMu.Lock()
	defer heapMappingsMu.Unlock()
	m := heapMappings[id]
	m.users--
	if m.users == 0 {
		delete(heapMappings, id)
		// After a failure the segment stays mapped until the finalizer runs.
		_ = mapOver(m.allocation[m.start:m.end], -1, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	}
}

// mapOver replaces the mapping of pages. It cannot use unix.MmapPtr, because checkptr, which -race turns on, rejects
// that function's result when it is a heap address.
func mapOver(pages []byte, fd, protection, flags int) error {
	_, _, errno := unix.Syscall6(unix.SYS_MMAP, uintptr(unsafe.Pointer(&pages[0])), uintptr(len(pages)),
		uintptr(protection), uintptr(flags|unix.MAP_FIXED), uintptr(fd), 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// ReadBuffer reports a read of b to the detector, such as one that the kernel or another process makes.
func ReadBuffer(b []byte) { runtime.RaceReadRange(unsafe.Pointer(unsafe.SliceData(b)), len(b)) }

// WriteBuffer is ReadBuffer for a write.
func WriteBuffer(b []byte) { runtime.RaceWriteRange(unsafe.Pointer(unsafe.SliceData(b)), len(b)) }
