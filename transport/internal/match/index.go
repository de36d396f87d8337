package match

import "math/bits"

// index holds a queue's hash tables, one for each shape that has been searched for. A bucket is a chain through the
// items' own links, so an index allocates only its tables. The tables are never resized: a queue drops an index whose
// load is out of range, and the next deep search builds a new one.
type index[T any] struct {
	items, size int // the number of items in the queue, and of buckets in each table
	tables      [shapes][]chain[T]
}

// The load of an index is its average number of items in a bucket.
const (
	minLoad     = 2
	initialLoad = 3
	maxLoad     = 6
)

// indexBytesPerItem bounds the memory of an index: three tables with a pointer for every minLoad items, and some slack.
const indexBytesPerItem = 16

func newIndex[T any](items *chain[T]) *index[T] {
	x := new(index[T])
	for range items.all(byOrder) {
		x.items++
	}
	x.size = max(x.items/initialLoad, 1)
	return x
}

func (x *index[T]) loadInRange() bool { return x.items >= minLoad*x.size && x.items <= maxLoad*x.size }

// bucket returns the chain that holds the items whose keys widen to k, and any others with the same hash.
func (x *index[T]) bucket(k key, s shape) *chain[T] {
	const mixer = 0x9e3779b97f4a7c15
	hash := (uint64(uint32(k.from))<<32 | uint64(uint32(k.tag))) * mixer
	hash = (hash ^ hash>>32) * mixer
	place, _ := bits.Mul64(hash, uint64(x.size))
	return &x.tables[s][place]
}

func (x *index[T]) build(items *chain[T], s shape) {
	x.tables[s] = make([]chain[T], x.size)
	for it := items.head; it != nil; it = it.links[byOrder].next {
		x.bucket(it.widen(s), s).push(it, s)
	}
}

func (x *index[T]) add(it *item[T]) {
	x.items++
	for s := byFrom; s < shapes; s++ {
		if x.tables[s] != nil {
			x.bucket(it.widen(s), s).push(it, s)
		}
	}
}

func (x *index[T]) remove(it *item[T]) {
	x.items--
	for s := byFrom; s < shapes; s++ {
		if x.tables[s] != nil {
			x.bucket(it.widen(s), s).remove(it, s)
		}
	}
}
