package match

// key is the part of a message that matching compares. In a pattern, either field may be a wildcard.
type key struct {
	from int32 // the source peer; for held sends and in a Want or None, where the peer is fixed, the channel
	tag  int32
}

// shape is a bit mask that says which fields of a key are not wildcards. An item has a pair of links for each shape.
type shape uint8

const (
	byOrder shape = iota
	byFrom
	byTag
	byBoth
	shapes
)

func (k key) shape() shape {
	s := byOrder
	if k.from != AnySource {
		s |= byFrom
	}
	if k.tag != AnyTag {
		s |= byTag
	}
	return s
}

// widen returns the pattern of shape s that matches k.
func (k key) widen(s shape) key {
	if s&byFrom == 0 {
		k.from = AnySource
	}
	if s&byTag == 0 {
		k.tag = AnyTag
	}
	return k
}

func (k key) matches(message key) bool {
	return (k.from == message.from || k.from == AnySource) && (k.tag == message.tag || k.tag == AnyTag)
}

// item is the node of an intrusive list. It is embedded in each message and operation, so queuing allocates nothing.
type item[T any] struct {
	key
	order uint64
	owner *T
	links [shapes]struct{ prev, next *item[T] }
}

// chain is a doubly linked list of items, threaded through one of their pairs of links. The head's prev is the tail,
// and the tail's next is nil.
type chain[T any] struct{ head *item[T] }

// tail returns the last item of a chain that is not empty.
func (c *chain[T]) tail(via shape) *item[T] { return c.head.links[via].prev }

func (c *chain[T]) push(it *item[T], via shape) {
	link := &it.links[via]
	if c.head == nil {
		c.head, link.prev, link.next = it, it, nil
		return
	}
	tail := &c.head.links[via].prev
	link.prev, link.next = *tail, nil
	(*tail).links[via].next, *tail = it, it
}

func (c *chain[T]) remove(it *item[T], via shape) {
	prev, next := it.links[via].prev, it.links[via].next
	if it == c.head {
		c.head = next
	} else {
		prev.links[via].next = next
	}
	if next != nil {
		next.links[via].prev = prev
	} else if c.head != nil {
		c.head.links[via].prev = prev
	}
}

// all yields the owners of the items in order. The caller may remove the one that was just yielded.
func (c *chain[T]) all(via shape) func(func(*T) bool) {
	return func(yield func(*T) bool) {
		for it := c.head; it != nil; {
			next := it.links[via].next
			if !yield(it.owner) {
				return
			}
			it = next
		}
	}
}

// queue keeps items in order, and finds the earliest match in constant time. The match is nearly always at the front,
// so the queue builds a hash index only when a search goes deep.
type queue[T any] struct {
	chain[T]
	index *index[T]
}

const (
	// scanDepth is how far a search goes before it uses an index that exists.
	scanDepth = 8
	// unindexedScanDepth is how far a search for a match goes before it builds one. Scanning so few items costs less
	// than building the index and keeping it up to date.
	unindexedScanDepth = 64
)

func (q *queue[T]) maxScan() int {
	if q.index == nil {
		return unindexedScanDepth
	}
	return scanDepth
}

func (q *queue[T]) add(it *item[T]) {
	q.push(it, byOrder)
	if q.index != nil {
		q.index.add(it)
		q.checkIndexLoad()
	}
}

func (q *queue[T]) drop(it *item[T]) {
	q.remove(it, byOrder)
	if q.index != nil {
		q.index.remove(it)
		q.checkIndexLoad()
	}
}

func (q *queue[T]) checkIndexLoad() {
	if !q.index.loadInRange() {
		q.index = nil
	}
}

// candidates returns a chain that includes, in order, the items whose keys widen to k in shape s, and the links by
// which to walk it.
func (q *queue[T]) candidates(k key, s shape) (c *chain[T], via shape) {
	if q.index == nil && q.isShort() {
		return &q.chain, byOrder
	}
	q.ensureIndex(s)
	return q.index.bucket(k, s), s
}

func (q *queue[T]) ensureIndex(s shape) {
	if q.index == nil {
		q.index = newIndex(&q.chain)
	}
	if q.index.tables[s] == nil {
		q.index.build(&q.chain, s)
	}
}

// isShort reports whether the queue has at most scanDepth items.
func (q *queue[T]) isShort() bool {
	it := q.head
	for depth := 0; it != nil && depth < scanDepth; depth++ {
		it = it.links[byOrder].next
	}
	return it == nil
}

// lookup returns the earliest item whose key widens to k in shape s.
func (q *queue[T]) lookup(k key, s shape) *item[T] {
	c, via := q.candidates(k, s)
	it := c.head
	for it != nil && it.widen(s) != k {
		it = it.links[via].next
	}
	return it
}

// firstMatchedBy returns the earliest message that a pattern matches, in a queue of messages.
func (q *queue[T]) firstMatchedBy(pattern key) *T {
	it := q.head
	for depth := 0; it != nil && !pattern.matches(it.key); depth++ {
		if depth == q.maxScan() {
			it = q.lookup(pattern, pattern.shape())
			break
		}
		it = it.links[byOrder].next
	}
	if it == nil {
		return nil
	}
	return it.owner
}

// firstMatching returns the earliest pattern that matches a message, in a queue of patterns.
func (q *queue[T]) firstMatching(message key) *T {
	it := q.head
	for depth := 0; it != nil && !it.matches(message); depth++ {
		if depth == q.maxScan() {
			it = q.lookupPattern(message)
			break
		}
		it = it.links[byOrder].next
	}
	if it == nil {
		return nil
	}
	return it.owner
}

// lookupPattern is firstMatching by the index. It looks up each of the four patterns that match the message.
func (q *queue[T]) lookupPattern(message key) (earliest *item[T]) {
	for s := range shapes {
		if it := q.lookup(message.widen(s), byBoth); it != nil && (earliest == nil || it.order < earliest.order) {
			earliest = it
		}
	}
	return earliest
}
