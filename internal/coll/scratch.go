package coll

import (
	"sync"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Scratch memory comes in only three sizes, so that a series of collectives with growing lengths leaves no garbage.
const (
	shortScratch = 512 // belongs to the communicator, so that a short collective need not borrow any
	smallScratch = 64 * size.KiB
	maxScratch   = segmentsInScratch * networkSegment
)

// scratch is working memory for a collective. Its words make it aligned for any element.
type scratch struct{ words []uint64 }

var (
	// idleScratch is reused by one collective after another. A sync.Pool alone would keep one scratch for each CPU.
	idleScratch atomic.Pointer[scratch]
	// extraScratches holds the scratch of collectives that ran concurrently, until the garbage collector frees it.
	extraScratches sync.Pool
)

// scratchBytes returns n bytes of uninitialized scratch memory, which are valid until the next call or the end of the
// collective. No collective asks for more than maxScratch, unless a single element is larger than a segment.
func (s *callState) scratchBytes(n int) []byte {
	if n == 0 {
		return nil
	}
	if q := s.sequence; n <= shortScratch {
		if q.shortScratch == nil {
			q.shortScratch = elem.Bytes(make([]uint64, shortScratch/8))
		}
		return q.shortScratch[:n]
	}
	if s.scratch == nil {
		s.scratch = borrowScratch()
	}
	return s.scratch.bytes(n)
}

// bytes returns n uninitialized bytes, which replace those of the last call.
func (s *scratch) bytes(n int) []byte {
	if len(s.words)*8 < n {
		capacity := smallScratch
		if n > smallScratch {
			capacity = max(n, maxScratch)
		}
		s.words = make([]uint64, (capacity+7)/8)
	}
	return elem.Bytes(s.words)[:n]
}

// collectedBytes returns memory for the contents of all collective slots. It belongs to the communicator, and is not that of scratchBytes.
func (s *callState) collectedBytes(n int) []byte {
	q := s.sequence
	if len(q.collected) < n {
		q.collected = elem.Bytes(make([]uint64, n/4+1)) // twice as much, for a series of growing lengths
	}
	return q.collected[:n]
}

func borrowScratch() *scratch {
	if idle := idleScratch.Swap(nil); idle != nil {
		return idle
	}
	if extra, found := extraScratches.Get().(*scratch); found {
		return extra
	}
	return new(scratch)
}

func (s *scratch) release() {
	kept := len(s.words)*8 <= maxScratch && idleScratch.CompareAndSwap(nil, s)
	if !kept {
		extraScratches.Put(s)
	}
}

// DropIdleScratch frees the cached scratch memory, so that a test can measure how much a collective allocates.
func DropIdleScratch() { idleScratch.Store(nil) }
