// Package mappings maps shared memory, and records which of this process's addresses are shared, read-only or closed.
// It uses that record to explain a segmentation fault, for which Go's runtime reports only the address. It is safe for
// concurrent use.
package mappings

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/callsite"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// region is a range of addresses. It never changes. The signal handler reads it too.
type region struct {
	start, end uintptr
	message    string // for standard error, after a fault; only in the lists readOnly and closed
	afterClose string // the mistake that a use after Close would be; only in the list readOnly
	file       File   // only in the list shared
}

// File is what lies behind a shared mapping, which starts at the file's first byte.
type File struct {
	ID     uint64         // the same in every process
	FD     int32          // open for as long as the mapping is recorded
	Closes *atomic.Uint32 // see sharedbuf.CloseCount; nil if the file has none
}

// list holds disjoint regions, sorted by address. Unless it is inPlace, it is copy-on-write: each change publishes a new
// slice, so readers take no lock.
type list struct {
	regions atomic.Pointer[[]*region]
	// inPlace is for a long list that changes often, whose readers hold mu. The signal handler cannot, and so it may overlook
	// a region that another goroutine is moving.
	inPlace bool
}

var (
	mu               sync.Mutex // held by writers
	shared, readOnly list
	closed           = list{inPlace: true}
	installHandler   sync.Once
)

// ErrReadOnly is returned by a call that is asked to write to a read-only buffer: see IsReadOnly.
var ErrReadOnly = errors.New("the receive buffer is a table, which is read-only, or lies in a shared value: receive into a slice or a window")

// IsReadOnly reports whether a buffer is not empty and starts in a read-only mapping.
func IsReadOnly(buffer []byte) bool {
	return len(buffer) > 0 && readOnly.find(elem.Address(buffer)) != nil
}

// IsClosed reports whether a buffer starts in memory that was closed recently.
func IsClosed(buffer []byte) bool {
	mu.Lock()
	defer mu.Unlock()
	return closed.find(elem.Address(buffer)) != nil
}

// FileOf returns the file in which all of a buffer lies, and the buffer's offset in it. It returns nil for private memory.
func FileOf(buffer []byte) (file *File, offset uint64) {
	start := elem.Address(buffer)
	r := shared.find(start)
	if r == nil || uintptr(len(buffer)) > r.end-start {
		return nil, 0
	}
	return &r.file, uint64(start - r.start)
}

// SetShared records the file behind a whole mapping, in place of any earlier record.
func SetShared(mapping []byte, file File) {
	r := newRegion(mapping)
	r.file = file
	mu.Lock()
	defer mu.Unlock()
	shared.replace(mapping, r)
}

// SetUnshared undoes SetShared.
func SetUnshared(mapping []byte) {
	mu.Lock()
	defer mu.Unlock()
	shared.replace(mapping)
}

// SetReadOnly records that a whole mapping cannot be written, unless that is recorded already.
func SetReadOnly(mapping []byte) {
	if !IsReadOnly(mapping) {
		setReadOnly(mapping, "a table", "Close", callsite.Find(inLibrary))
	}
}

// SetReadOnlyAs is SetReadOnly in place of any earlier record. Its messages read "store to WHAT" and "use of WHAT after UNTIL".
func SetReadOnlyAs(mapping []byte, what, until string) {
	setReadOnly(mapping, what, until, callsite.Find(inLibrary))
}

func setReadOnly(mapping []byte, what, until, site string) {
	mu.Lock()
	defer mu.Unlock()
	readOnly.replace(mapping)
	readOnly.put(mapping, "store to "+what+", which is read-only", "loaded"+cmp.Or(site, " earlier"), "use of "+what+" after "+until)
}

// SetClosed records that a whole mapping has been made inaccessible. If it holds closed buffers, their records stay instead.
func SetClosed(mapping []byte) {
	site := cmp.Or(callsite.Find(inLibrary), " earlier")
	mu.Lock()
	defer mu.Unlock()
	mistake := "use of a window or segment after Close or Free"
	if r := readOnly.find(elem.Address(mapping)); r != nil {
		mistake = r.afterClose
	}
	closed.put(mapping, mistake, "closed"+site, "")
	readOnly.replace(mapping)
}

// SetBufferClosed records that the pages of a buffer from comm.Alloc have been made inaccessible. The record lasts until
// forget is called, or Forget for the mapping that holds the pages.
func SetBufferClosed(pages []byte) (forget func()) {
	site := cmp.Or(callsite.Find(inLibrary), " earlier")
	mu.Lock()
	defer mu.Unlock()
	r := closed.put(pages, "use of a buffer from comm.Alloc after Close", "closed"+site, "")
	return func() {
		mu.Lock()
		defer mu.Unlock()
		if closed.find(elem.Address(pages)) == r { // otherwise the addresses have been given back and used again
			closed.replace(pages)
		}
	}
}

// Forget drops a closed mapping from the record. Call it before the addresses are given back.
func Forget(mapping []byte) {
	mu.Lock()
	defer mu.Unlock()
	closed.replace(mapping)
}

func (l *list) load() []*region {
	if regions := l.regions.Load(); regions != nil {
		return *regions
	}
	return nil
}

// search returns the index of the first region that ends after an address.
func search(regions []*region, address uintptr) int {
	return sort.Search(len(regions), func(i int) bool { return regions[i].end > address })
}

func (l *list) find(address uintptr) *region {
	regions := l.load()
	if i := search(regions, address); i < len(regions) && regions[i].start <= address {
		return regions[i]
	}
	return nil
}

// overlapping returns the indexes from first to before last of the regions that have an address in common with memory.
func overlapping(regions []*region, memory []byte) (first, last int) {
	start := elem.Address(memory)
	first = search(regions, start)
	last = first
	for last < len(regions) && regions[last].start < start+uintptr(len(memory)) {
		last++
	}
	return first, last
}

func newRegion(memory []byte) *region {
	start := elem.Address(memory)
	return &region{start: start, end: start + uintptr(len(memory))}
}

// put adds and returns a region in which an access faults. It returns nil if the list already has any part of the memory.
// The caller holds mu.
func (l *list) put(memory []byte, mistake, origin, afterClose string) *region {
	if first, last := overlapping(l.load(), memory); first < last {
		return nil
	}
	installHandler.Do(explainFaults)
	r := newRegion(memory)
	r.afterClose = afterClose
	r.message = fmt.Sprintf("onecopy: %s: the fault is in the %s at %#x, %s\n", mistake, size.Format(len(memory)), r.start, origin)
	l.replace(memory, r)
	return r
}

// replace removes the regions that overlap memory, and puts others in their place. The caller holds mu.
func (l *list) replace(memory []byte, others ...*region) {
	regions := l.load()
	first, last := overlapping(regions, memory)
	if first == last && len(others) == 0 {
		return
	}
	if length := len(regions) - (last - first) + len(others); l.inPlace && length <= cap(regions) {
		// slices.Replace would leave nil pointers where the signal handler may be reading.
		after := regions[last:]
		regions = regions[:length]
		copy(regions[first+len(others):], after)
		copy(regions[first:], others)
	} else {
		regions = slices.Concat(regions[:first], others, regions[last:])
	}
	if len(regions) == 0 {
		l.regions.Store(nil)
		return
	}
	l.regions.Store(&regions)
}

func inLibrary(function string) bool {
	within, ours := strings.CutPrefix(function, "github.com/onecopy-hpc/onecopy/")
	if !ours {
		return strings.HasPrefix(function, "runtime.") || strings.HasPrefix(function, "sync.")
	}
	top := within[:strings.IndexAny(within, "./")]
	return slices.Contains([]string{"shm", "transport", "comm", "win", "rma"}, top) || strings.HasPrefix(within, "internal/bufpool.") ||
		strings.HasPrefix(within, "internal/spares.")
}
