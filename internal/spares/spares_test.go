package spares

import (
	"testing"

	"github.com/onecopy-hpc/onecopy/shm"
)

func TestTheSparesOfARankStayWithinTheirBytes(t *testing.T) {
	var pool Pool
	defer pool.Clear()
	for window := range maxEntries {
		// Only a window that is freed again in time is kept.
		for attempt := 0; !has(&pool, window); attempt++ {
			segment, err := shm.Create("spare", maxBytes/3)
			if err == nil {
				_, err = segment.Map(shm.ReadWrite)
			}
			if err == nil {
				err = pool.Put(Key{LocalRank: window}, Spare{Segment: segment}, true)
			}
			if err != nil || attempt == 100 {
				t.Fatalf("window %d is not kept: %v", window, err)
			}
		}
	}
	if has(&pool, 0) {
		t.Errorf("%d windows of a third of the limit are kept", maxEntries)
	}
}

func has(p *Pool, window int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := p.index(Key{LocalRank: window})
	return i >= 0 && p.entries[i].Segment != nil
}
