package match

import (
	"math/bits"
	"math/rand/v2"
)

// cache is a bounded set with weighted random eviction. It holds the state that Iprobe keeps between calls.
//
// That state must last until a sender replies, or until the program has polled all its other patterns, and neither
// time has a bound. With LRU eviction no entry would survive a polling cycle that is longer than the cache, and with
// uniform random eviction hardly any would. So the slots are divided into levels, and each level is evicted from half
// as often as the one before. Of any n insertions, about slotsPerLevel survive the next n.
type cache[T interface{ slot() *int32 }] struct {
	entries []T     // by slot
	free    []int32 // the slots of entries that were removed
	random  rand.PCG
}

const (
	cacheLevels   = 24
	slotsPerLevel = 128
)

// cacheEntry is embedded in the values of a cache, and records the value's slot.
type cacheEntry struct{ place int32 }

func (e *cacheEntry) slot() *int32 { return &e.place }

func (c *cache[T]) full() bool { return len(c.entries)-len(c.free) == cacheLevels*slotsPerLevel }

// victim returns the entry that the caller should remove from a full cache. The next entry added takes its slot.
func (c *cache[T]) victim() T {
	level := min(bits.TrailingZeros64(c.random.Uint64()), cacheLevels-1)
	return c.entries[level*slotsPerLevel+int(c.random.Uint64()%slotsPerLevel)]
}

func (c *cache[T]) add(entry T) {
	last := len(c.free) - 1
	if last < 0 {
		*entry.slot() = int32(len(c.entries))
		c.entries = append(c.entries, entry)
		return
	}
	*entry.slot(), c.free = c.free[last], c.free[:last]
	c.entries[*entry.slot()] = entry
}

func (c *cache[T]) remove(entry T) {
	var none T
	c.entries[*entry.slot()] = none
	c.free = append(c.free, *entry.slot())
}
