package coll

import (
	"sync"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Scratch comes in two sizes, so that collectives of growing lengths leave no garbage behind.
const (
	smallScratch = 64 * size.KiB
	maxScratch   = segmentsInScratch * networkSegment
)

// scratch is working memory for a collective. Its words make it aligned for any element.
type scratch struct{ words []uint64 }

var (
	// idleScratch serves one collective after another. A pool alone would keep a scratch for each processor.
	idleScratch atomic.Pointer[scratch]
	// extraScratches holds those of collectives that ran at the same time, until the collector frees them.
	extraScratches sync.Pool
)

// workingMemory returns n bytes of any content, which are valid until the next call or the end of the step.
// No collective asks for more than maxScratch, unless one element is larger than a segment.
func (s *step) workingMemory(n int) []byte {
	if n == 0 {
		return nil
	}
	if s.scratch == nil {
		s.scratch = borrowScratch()
	}
	if len(s.scratch.words)*8 < n {
		capacity := smallScratch
		if n > smallScratch {
			capacity = max(n, maxScratch)
		}
		s.scratch.words = make([]uint64, (capacity+7)/8)
	}
	return elem.Bytes(s.scratch.words)[:n]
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

// DropIdleScratch leaves the scratch that no collective uses to the collector, so that tests can see it allocated anew.
func DropIdleScratch() { idleScratch.Store(nil) }
