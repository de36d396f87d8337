package shm

import (
	"fmt"
	"sync"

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

// trim unmaps the oldest areas until the quarantine is within its bounds. The caller holds q.mu.
func (q *quarantine) trim(maxBytes uint64) {
	for len(q.areas) > maxRetiredMappings || q.bytes > maxBytes {
		mappings.Forget(q.areas[0])
		mappings.Unmap(q.areas[0])
		q.bytes -= uint64(len(q.areas[0]))
		q.areas[0] = nil
		q.areas = q.areas[1:]
	}
}
