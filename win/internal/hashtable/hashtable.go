// Package hashtable is a read-only hash table that works in any process into which it is copied. It holds only
// numbers and slices, and its hash function depends on nothing but a seed that it stores.
package hashtable

import (
	"iter"
	"math/bits"
)

// Table uses a perfect hash function, made by hash and displace as in PTHash. A key's hash selects a bucket of about three keys.
// Each bucket has a pilot, a number that was chosen so that the hash and the pilot together give each key a slot of its own.
// So a search looks at one slot, and never probes.
type Table[K comparable, V any] struct {
	hasher hasher
	length int
	pilots []uint16 // by bucket
	tags   []uint8  // by slot: 0 if it is empty, and otherwise a part of its key's hash, which spares most missing keys a comparison
	// entries are by slot. Package image knows them by the struct tag.
	entries []entry[K, V] `onecopy:"entries"`
}

type entry[K comparable, V any] struct {
	value V // first, because Go pads a struct that ends with an empty field, as that of a set would
	key   K
}

// scale maps a hash to a number below n, by its high bits.
func scale(hash uint64, n int) int {
	scaled, _ := bits.Mul64(hash, uint64(n))
	return int(scaled)
}

func slotOf(hash uint64, pilot uint16, slots int) int {
	return scale((hash^uint64(pilot)*multiplier1)*multiplier2, slots)
}

func tagOf(hash uint64) uint8 { return uint8(hash) | 1 }

// Get returns the value of a key. The table may be nil.
func (t *Table[K, V]) Get(key K) (value V, found bool) {
	if t == nil {
		return value, false
	}
	// This repeats hashOf, to save the commonest keys a call.
	var hash uint64
	switch t.hasher.kind {
	case oneWord:
		hash = hashWord(t.hasher.seed, wordOf(&key))
	case oneString:
		hash = hashString(t.hasher.seed, stringOf(&key))
	case plainBytes:
		hash = hashString(t.hasher.seed, bytesOf(&key))
	default:
		hash = hashOf(&t.hasher, &key)
	}
	slot := slotOf(hash, t.pilots[scale(hash, len(t.pilots))], len(t.tags))
	if e := &t.entries[slot]; t.tags[slot] == tagOf(hash) && e.key == key {
		return e.value, true
	}
	return value, false
}

// Len returns the number of entries. The table may be nil.
func (t *Table[K, V]) Len() int {
	if t == nil {
		return 0
	}
	return t.length
}

// All yields the entries in the order of their slots. The table may be nil.
func (t *Table[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		if t == nil {
			return
		}
		for slot, tag := range t.tags {
			if tag != 0 && !yield(t.entries[slot].key, t.entries[slot].value) {
				return
			}
		}
	}
}
