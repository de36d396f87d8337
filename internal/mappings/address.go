package mappings

import (
	"math/bits"
	"math/rand/v2"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// addressSpace returns the size of this process's address space, such as 2^47 on amd64, and 2^39 to 2^48 on arm64.
// The kernel puts a new mapping near the top.
var addressSpace = sync.OnceValue(func() uintptr {
	page, err := mmap(-1, nil, pageSize, unix.PROT_NONE, inaccessible)
	if err != nil {
		return 0
	}
	defer Unmap(page)
	return 1 << bits.Len(uint(elem.Address(page)))
})

// RandomAddress returns the start of a huge page, from which so many bytes are likely to be free in every process of this machine.
// It returns 0 if they are too many.
//
// The address is from 35/64 to 40/64 of the way up. Below that lie the shadow memory of the race detector, which it maps over whatever
// is there, and the usual start of Go's heap. Above it lie the allocators of the other sanitizers, position-independent programs,
// and the kernel's own choices.
func RandomAddress(bytes int) uintptr {
	low, high := addressSpace()/64*35, addressSpace()/64*40
	if uintptr(bytes) >= high-low {
		return 0
	}
	return (low + rand.N(high-low-uintptr(bytes))) &^ uintptr(HugePageSize-1)
}
