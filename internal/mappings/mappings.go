// Package mappings records which shared memory of this process is read-only or closed. It uses that record to explain a
// segmentation fault there, for which Go's runtime reports only the address. It is safe for concurrent use.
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

// region is a mapping in which an access can fault. It never changes. The signal handler reads it too.
type region struct {
	start, end uintptr
	message    string // for standard error, after a fault
}

// list holds regions sorted by address. It is copy-on-write: each change publishes a new slice, so readers take no
// lock.
type list struct{ regions atomic.Pointer[[]*region] }

var (
	mu               sync.Mutex // held by writers
	readOnly, closed list
	installHandler   sync.Once
)

// ErrReadOnly is returned by a call that is asked to write to a read-only buffer: see IsReadOnly.
var ErrReadOnly = errors.New("the receive buffer is a table, which is read-only: receive into a slice or a window")

// IsReadOnly reports whether a buffer is not empty and starts in a read-only mapping.
func IsReadOnly(buffer []byte) bool {
	return len(buffer) > 0 && readOnly.find(elem.Address(buffer)) != nil
}

// SetReadOnly records that a whole mapping cannot be written.
func SetReadOnly(mapping []byte) {
	site := cmp.Or(callsite.Find(inLibrary), " earlier")
	mu.Lock()
	defer mu.Unlock()
	readOnly.put(mapping, "store to a table, which is read-only", "loaded"+site)
}

// SetClosed records that a whole mapping has been made inaccessible.
func SetClosed(mapping []byte) {
	site := cmp.Or(callsite.Find(inLibrary), " earlier")
	mu.Lock()
	defer mu.Unlock()
	if IsReadOnly(mapping) {
		closed.put(mapping, "use of a table after Close", "closed"+site)
	} else {
		closed.put(mapping, "use of a window or segment after Close or Free", "closed"+site)
	}
	readOnly.remove(mapping)
}

// Forget drops a closed mapping from the record. Call it before the addresses are given back.
func Forget(mapping []byte) {
	mu.Lock()
	defer mu.Unlock()
	closed.remove(mapping)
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

// put adds a mapping, unless the list already has it. The caller holds mu.
func (l *list) put(mapping []byte, mistake, origin string) {
	start := elem.Address(mapping)
	if l.find(start) != nil {
		return
	}
	installHandler.Do(explainFaults)
	r := &region{start: start, end: start + uintptr(len(mapping))}
	r.message = fmt.Sprintf("onecopy: %s: the fault is in the %s at %#x, %s\n", mistake, size.Format(len(mapping)), start, origin)
	regions := l.load()
	i := search(regions, start)
	regions = slices.Concat(regions[:i], []*region{r}, regions[i:])
	l.regions.Store(&regions)
}

// remove removes a mapping, if the list has it. The caller holds mu.
func (l *list) remove(mapping []byte) {
	start := elem.Address(mapping)
	if l.find(start) == nil {
		return
	}
	regions := l.load()
	if len(regions) == 1 {
		l.regions.Store(nil)
		return
	}
	i := search(regions, start)
	regions = slices.Concat(regions[:i], regions[i+1:])
	l.regions.Store(&regions)
}

func inLibrary(function string) bool {
	within, ours := strings.CutPrefix(function, "github.com/onecopy-hpc/onecopy/")
	if !ours {
		return strings.HasPrefix(function, "runtime.") || strings.HasPrefix(function, "sync.")
	}
	top := within[:strings.IndexAny(within, "./")]
	return slices.Contains([]string{"shm", "transport", "comm", "win", "rma"}, top)
}
