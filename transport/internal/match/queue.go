package match

// key is what matching looks at. In a pattern either half may be a wildcard.
type key struct {
	from int32 // the peer; among held sends, which all have one peer, the channel
	tag  int32
}

// shape says which halves of a key are given. Each shape has its own links in an item.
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

// item is the part of a message or an operation by which it stands in chains.
type item[T any] struct {
	key
	order uint64
	owner *T
	links [shapes]struct{ prev, next *item[T] }
}

// chain is a list of items, threaded through one of their links.
type chain[T any] struct{ head, tail *item[T] }

func (c *chain[T]) push(it *item[T], via shape) {
	it.links[via].prev, it.links[via].next = c.tail, nil
	if c.tail == nil {
		c.head = it
	} else {
		c.tail.links[via].next = it
	}
	c.tail = it
}

func (c *chain[T]) remove(it *item[T], via shape) {
	prev, next := it.links[via].prev, it.links[via].next
	if prev == nil {
		c.head = next
	} else {
		prev.links[via].next = next
	}
	if next == nil {
		c.tail = prev
	} else {
		next.links[via].prev = prev
	}
}

// all yields the owners in order. The one that it has just yielded may be removed.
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

// queue keeps items in order and finds the earliest match in constant time. The match is nearly always
// at the front, so an index is built only when a search goes deeper, and dropped when the queue empties.
type queue[T any] struct {
	chain[T]
	indexes *[shapes]map[key]*chain[T]
}

// scanDepth is how far a search goes before it uses an index.
const scanDepth = 8

func (q *queue[T]) add(it *item[T]) {
	q.push(it, byOrder)
	if q.indexes == nil {
		return
	}
	for s := byFrom; s < shapes; s++ {
		if q.indexes[s] != nil {
			q.addToIndex(it, s)
		}
	}
}

func (q *queue[T]) addToIndex(it *item[T], s shape) {
	c := q.indexes[s][it.widen(s)]
	if c == nil {
		c = new(chain[T])
		q.indexes[s][it.widen(s)] = c
	}
	c.push(it, s)
}

func (q *queue[T]) drop(it *item[T]) {
	q.remove(it, byOrder)
	if q.indexes == nil {
		return
	}
	if q.head == nil {
		q.indexes = nil
		return
	}
	for s := byFrom; s < shapes; s++ {
		if index := q.indexes[s]; index != nil {
			c := index[it.widen(s)]
			// Peers are few and come back, so keeping their chains spares an allocation for each message.
			if c.remove(it, s); c.head == nil && s != byFrom {
				delete(index, it.widen(s))
			}
		}
	}
}

// lookup returns the earliest item that the index of shape s files under k.
func (q *queue[T]) lookup(k key, s shape) *item[T] {
	if q.indexes == nil {
		q.indexes = new([shapes]map[key]*chain[T])
	}
	if q.indexes[s] == nil {
		q.indexes[s] = map[key]*chain[T]{}
		for it := q.head; it != nil; it = it.links[byOrder].next {
			q.addToIndex(it, s)
		}
	}
	if c := q.indexes[s][k]; c != nil {
		return c.head
	}
	return nil
}

// firstMatchedBy returns the earliest message that a pattern matches, in a queue of messages.
func (q *queue[T]) firstMatchedBy(pattern key) *T {
	it := q.head
	for depth := 0; it != nil && !pattern.matches(it.key); depth++ {
		if depth == scanDepth {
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
		if depth == scanDepth {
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

func (q *queue[T]) lookupPattern(message key) (earliest *item[T]) {
	for s := range shapes {
		if it := q.lookup(message.widen(s), byBoth); it != nil && (earliest == nil || it.order < earliest.order) {
			earliest = it
		}
	}
	return earliest
}
