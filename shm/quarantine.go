package shm

import (
	"fmt"
	"slices"
	"sync"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
)

const maxRetiredMappings = 1024

// quarantine keeps the addresses of closed segments reserved and inaccessible. Otherwise the kernel would give them to
// the very next mapping, and a slice that outlived its segment would silently corrupt another segment.
type quarantine struct {
	mu    sync.Mutex
	areas [][]byte // oldest first
	bytes uint64
}

var retired quarantine

func (q *quarantine) add(mapping []byte) error {
	mappings.SetClosed(mapping) // record it first, so that a fault in another goroutine is explained
	if err := mappings.MakeInaccessible(mapping); err != nil {
		return fmt.Errorf("unmapping a segment: %w", err)
	}
	maxBytes := mappings.SpareAddresses()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.areas = append(q.areas, mapping)
	q.bytes += uint64(len(mapping))
	q.trim(maxBytes)
	return nil
}

// release unmaps all quarantined addresses. It is for a new mapping that finds no room otherwise.
func (q *quarantine) release() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.trim(0)
}

// releaseAt unmaps the area that starts at an address, if there is one. It is for a mapping that must have that address.
func (q *quarantine) releaseAt(address uintptr) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.IndexFunc(q.areas, func(area []byte) bool { return elem.Address(area) == address }); i >= 0 {
		q.unmap(q.areas[i])
		q.areas = slices.Delete(q.areas, i, i+1)
	}
}

// unmap gives an area's addresses back. The caller holds q.mu.
func (q *quarantine) unmap(area []byte) {
	mappings.Forget(area)
	mappings.Unmap(area)
	q.bytes -= uint64(len(area))
}

// trim unmaps the oldest areas until the quarantine is within its bounds. The caller holds q.mu.
func (q *quarantine) trim(maxBytes uint64) {
	for len(q.areas) > maxRetiredMappings || q.bytes > maxBytes {
		q.unmap(q.areas[0])
		q.areas[0] = nil
		q.areas = q.areas[1:]
	}
}
