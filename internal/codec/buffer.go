package codec

import (
	"sync"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Buffer is memory for a message, which later messages use again.
type Buffer struct{ Bytes []byte }

const (
	minBuffer = 512
	// maxSmallBuffer divides the two pools. In one pool, a stream of small messages would keep a large buffer alive for ever.
	maxSmallBuffer = 64 * size.KiB
)

var smallBuffers, largeBuffers sync.Pool

func poolFor(bytes int) *sync.Pool {
	if bytes <= maxSmallBuffer {
		return &smallBuffers
	}
	return &largeBuffers
}

// NewBuffer returns a buffer of n bytes, which are not zeroed.
func NewBuffer(n int) *Buffer {
	b, _ := poolFor(n).Get().(*Buffer)
	if b == nil || cap(b.Bytes) < n {
		return &Buffer{make([]byte, n, max(n, minBuffer))}
	}
	b.Bytes = b.Bytes[:n]
	return b
}

// Release gives the buffer up. It does nothing for nil.
func (b *Buffer) Release() {
	if b != nil {
		poolFor(cap(b.Bytes)).Put(b)
	}
}
