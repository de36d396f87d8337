package comm

import (
	"math/bits"
	"sync"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// scratch is working memory for a collective. It is pooled, so that a loop allocates nothing
// and the collector still frees it after the loop. Its words make it aligned for any element.
type scratch struct {
	words []uint64
	pool  *sync.Pool
}

// scratches has a pool for each factor of 16 in size, or else small collectives would keep a huge one's memory alive.
var scratches [bits.UintSize / 4]sync.Pool

// borrowScratch returns n bytes of any content, and what to release once they are done with.
func borrowScratch(n int) ([]byte, *scratch) {
	pool := &scratches[bits.Len(uint(n))/4]
	s, _ := pool.Get().(*scratch)
	if s == nil || len(s.words)*8 < n {
		s = &scratch{make([]uint64, (n+7)/8), pool}
	}
	return elem.Bytes(s.words)[:n], s
}

func (s *scratch) release() { s.pool.Put(s) }
