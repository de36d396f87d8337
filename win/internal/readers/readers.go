// Package readers is a reference count for something that many goroutines read at once, and that is freed after it has been retired.
// The count is spread over many cache lines, so that readers on different CPUs seldom touch the same one.
package readers

import (
	"math/bits"
	"runtime"
	"sync"
	"sync/atomic"
)

// Count counts the readers of one thing. It is safe for concurrent use.
type Count struct {
	shards  []shard // the length is a power of two
	shift   int     // turns a hash into an index of shards
	retired atomic.Bool
	free    func()
}

type shard struct {
	readers atomic.Int64
	_       [120]byte // CPUs fetch cache lines in pairs
}

// shardsPerCPU makes it unlikely that two running goroutines have the same shard.
const shardsPerCPU, minShards = 16, 256

// New returns a count without readers. It calls free once, when it has been retired and has no readers.
func New(free func()) *Count {
	shardBits := bits.Len(uint(max(shardsPerCPU*runtime.GOMAXPROCS(0), minShards) - 1))
	return &Count{shards: make([]shard, 1<<shardBits), shift: 64 - shardBits, free: sync.OnceFunc(free)}
}

// Hold is one reader's part in a Count. The zero value holds nothing.
type Hold struct {
	count *Count
	shard *shard
}

// Acquire adds a reader, and reports false if the count has been retired.
func (c *Count) Acquire(h *Hold) bool {
	const fibonacci = 0x9e3779b97f4a7c15
	h.count, h.shard = c, &c.shards[uint64(goroutineHint())*fibonacci>>(c.shift&63)]
	// Either Retire sees this reader, or this reader sees retired.
	h.shard.readers.Add(1)
	if c.retired.Load() {
		h.Release()
		return false
	}
	return true
}

// Release removes the reader, unless it has been removed already.
func (h *Hold) Release() {
	s := h.shard
	if s == nil {
		return
	}
	h.shard = nil
	if s.readers.Add(-1) == 0 && h.count.retired.Load() {
		h.count.freeIfUnread()
	}
}

// Retire refuses new readers.
func (c *Count) Retire() {
	c.retired.Store(true)
	c.freeIfUnread()
}

// freeIfUnread needs no snapshot of the shards. A reader stays in one shard, and none can be added to a retired count.
func (c *Count) freeIfUnread() {
	for i := range c.shards {
		if c.shards[i].readers.Load() != 0 {
			return
		}
	}
	c.free()
}
