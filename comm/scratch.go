package comm

import (
	"sync"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// scratch is working memory for a collective. It is pooled, so that a loop allocates nothing
// and the collector still frees it after the loop. Its words make it aligned for any element.
type scratch struct{ words []uint64 }

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func borrowScratch() *scratch {
	s, _ := scratches.Get().(*scratch)
	return s
}

func (s *scratch) release() { scratches.Put(s) }

// bytes returns n bytes of any content. Those of an earlier call must be done with.
func (s *scratch) bytes(n int) []byte {
	if len(s.words)*8 < n {
		s.words = make([]uint64, (n+7)/8)
	}
	return elem.Bytes(s.words)[:n]
}
