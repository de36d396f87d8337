package win

import (
	"encoding/json"
	"fmt"
	"iter"
	"maps"

	"github.com/onecopy-hpc/onecopy/win/internal/hashtable"
)

// Map is a read-only hash map that can be part of a shared value, which a built-in map cannot. Its keys are strings, numbers or
// booleans, or arrays and structs of those. Its values are anything that can be shared. The zero Map is empty.
// A Map is safe for concurrent use, and cheap to copy.
type Map[K comparable, V any] struct {
	table *hashtable.Table[K, V] `onecopy:"table"`
}

// MapOf returns a Map with the entries of m. It works as well outside a shared value as in one.
// It panics if K holds a pointer, an interface or a channel.
func MapOf[K comparable, V any](m map[K]V) Map[K, V] {
	table, err := hashtable.New(m)
	if err != nil {
		panic(fmt.Sprint("win.MapOf: ", err))
	}
	return Map[K, V]{table}
}

// Get returns the value of a key, and reports whether the key is present. Keys are compared as by ==.
func (m Map[K, V]) Get(key K) (V, bool) { return m.table.Get(key) }

// Len returns the number of entries.
func (m Map[K, V]) Len() int { return m.table.Len() }

// All yields the entries. Their order is arbitrary, but the same each time, and in every process that shares the Map.
func (m Map[K, V]) All() iter.Seq2[K, V] { return m.table.All() }

// String returns the entries as package fmt prints a built-in map.
func (m Map[K, V]) String() string { return fmt.Sprint(maps.Collect(m.All())) }

// MarshalJSON encodes the entries as package json does a built-in map.
func (m Map[K, V]) MarshalJSON() ([]byte, error) { return json.Marshal(maps.Collect(m.All())) }
