// Package spares keeps the segment of a freed window for a moment, for a rank that allocates and frees the same window
// over and over. Using a segment again costs only its zeroing, while the kernel takes about 1 µs for each KiB of a new one.
package spares

import (
	"slices"
	"sync"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/shm"
)

// The bounds on what a rank keeps.
const (
	maxBytes   = 16 * size.MiB // of all segments together
	maxEntries = 4
	lifetime   = 100 * time.Millisecond
)

// Key is a rank's part in a window. If each rank of a node has the same key as before, the window has the same layout.
type Key struct {
	Bytes, TrailerBytes   int
	LocalRank, LocalRanks int
	Datatype              elem.Datatype
	OptionsID             uint32
}

// Pool holds a rank's spare segments. The zero value is empty. It is safe for concurrent use.
type Pool struct {
	mu      sync.Mutex
	entries []entry     // the windows that were freed within lifetime, oldest first
	timer   *time.Timer // set while there are entries
}

// Spare is the memory of a freed window. The zero value holds none.
type Spare struct {
	Segment  *shm.Segment
	Bytes    []byte // the segment's mapping
	PageSize int    // of most of the window
}

type entry struct {
	key   Key
	freed time.Time
	Spare // zero unless the window was freed twice and has not been taken since
}

// Take removes and returns the memory of a freed window, if there is any. Other ranks may still be using it.
func (p *Pool) Take(key Key) Spare {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := p.index(key)
	if i < 0 {
		return Spare{}
	}
	taken := p.entries[i].Spare
	p.entries[i].Spare = Spare{}
	return taken
}

func (p *Pool) index(key Key) int {
	return slices.IndexFunc(p.entries, func(e entry) bool { return e.key == key })
}

// Put takes over the memory of a window that is being freed. It closes the segment, unless that is small and a window with the
// same key was freed just before. If mustMove is set, the segment's present addresses become inaccessible in any case.
func (p *Pool) Put(key Key, spare Spare, mustMove bool) error {
	segment := spare.Segment
	p.mu.Lock()
	defer p.mu.Unlock()
	if segment.Size() > maxBytes {
		return segment.Close()
	}
	freed := entry{key: key, freed: time.Now()}
	if i := p.index(key); i >= 0 {
		p.remove(i)
		var err error
		if mustMove {
			spare.Bytes, err = segment.Move()
		}
		if err == nil {
			freed.Spare = spare
		}
	}
	p.entries = append(p.entries, freed)
	for len(p.entries) > maxEntries || p.bytes() > maxBytes {
		p.remove(0)
	}
	if p.timer == nil {
		p.timer = time.AfterFunc(lifetime, p.expire)
	}
	if freed.Segment == nil {
		return segment.Close()
	}
	return nil
}

// bytes returns the size of all segments. The caller holds p.mu.
func (p *Pool) bytes() (sum int) {
	for _, e := range p.entries {
		sum += len(e.Bytes)
	}
	return sum
}

// remove closes an entry's segment, and drops the entry. The caller holds p.mu.
func (p *Pool) remove(i int) {
	if segment := p.entries[i].Segment; segment != nil {
		_ = segment.Close() // its window has been freed, so there is nobody to tell
	}
	p.entries = slices.Delete(p.entries, i, i+1)
}

func (p *Pool) expire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.entries) > 0 && time.Since(p.entries[0].freed) >= lifetime {
		p.remove(0)
	}
	p.timer = nil
	if len(p.entries) > 0 {
		p.timer = time.AfterFunc(lifetime-time.Since(p.entries[0].freed), p.expire)
	}
}

// Clear closes the spare segments, and forgets the freed windows.
func (p *Pool) Clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.entries) > 0 {
		p.remove(0)
	}
}
