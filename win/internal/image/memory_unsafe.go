package image

import (
	"time"
	"unsafe"

	"github.com/onecopy-hpc/onecopy/internal/race"
)

// The copy reads memory by address, in whole words. A word may extend beyond a short string into its neighbour, and a run of words
// may span several objects. Neither the race detector nor checkptr can tell that from a mistake, so they are turned off here.
// The addresses stay valid because Copier.root keeps the objects alive, and Go does not move objects on the heap.

//go:norace
//go:nocheckptr
func wordAt(address uintptr) uintptr { return *(*uintptr)(unsafe.Add(nil, address)) }

//go:norace
//go:nocheckptr
func copyWords(to []uintptr, from uintptr) {
	if race.Enabled { // the runtime reports a copy to the detector, whatever the directive says
		for i := range to {
			to[i] = wordAt(from + uintptr(i)*wordBytes)
		}
		return
	}
	copy(to, unsafe.Slice((*uintptr)(unsafe.Add(nil, from)), len(to)))
}

//go:nocheckptr
func timeAt(address uintptr) *time.Time { return (*time.Time)(unsafe.Add(nil, address)) }

// Root returns the value in an image of a T, whose pointers are right for the memory.
func Root[T any](memory []byte, h Header) T { return *(*T)(unsafe.Pointer(&memory[h.Root])) }
