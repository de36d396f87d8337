package codec

import (
	"slices"
	"sort"
)

// span is a range of addresses.
type span struct{ start, end uintptr }

// aliases finds the parts of a value that share memory. Equal pointers and maps stay equal in the copy. An interior
// pointer, which points into a slice or into another pointer's target, would not, and is refused.
type aliases struct {
	known []reference
	// index is a hash table with linear probing, whose entries are 0 or 1 + a position in known. It is several times as
	// fast as a map for a million pointers.
	index []uint32

	targets, slices []span
	recordsSlices   bool
	refused         span // the target of an interior pointer that an earlier pass has found
}

func (a *aliases) reset() {
	*a = aliases{known: emptied(a.known), index: emptied(a.index), targets: emptied(a.targets), slices: emptied(a.slices)}
}

// number returns the number that a pointer or map begins with in the message, and remembers a new one.
func (a *aliases) number(r reference) int {
	if len(a.known) >= len(a.index)/2 {
		a.growIndex()
	}
	entry := a.entryFor(r)
	if *entry != 0 {
		return firstKnownReference + int(*entry) - 1
	}
	a.known = push(a.known, r)
	*entry = uint32(len(a.known))
	return newReference
}

// entryFor returns the entry of the index that holds a reference, or else the free one where it belongs.
func (a *aliases) entryFor(r reference) *uint32 {
	const fibonacci = 0x9e3779b97f4a7c15
	for i := uint64(r.target.number()) * fibonacci >> 32; ; i++ {
		entry := &a.index[i&uint64(len(a.index)-1)]
		if *entry == 0 {
			return entry
		}
		if known := a.known[*entry-1]; known.target == r.target && known.layout.unnamed == r.layout.unnamed {
			return entry
		}
	}
}

func (a *aliases) growIndex() {
	entries := max(maxKeptEntries, 4*len(a.index))
	a.index = slices.Grow(emptied(a.index), entries)[:entries]
	for i, r := range a.known {
		*a.entryFor(r) = uint32(i + 1)
	}
}

func (a *aliases) addSlice(first address, bytes int) {
	if a.recordsSlices && bytes > 0 {
		a.slices = push(a.slices, span{first.number(), first.number() + uintptr(bytes)})
	}
}

// addTarget records the target of a new pointer. It reports false if that target is refused.
func (a *aliases) addTarget(l *layout, target address) bool {
	if l.size == 0 || l.goType == cachedZoneType {
		return true
	}
	s := span{target.number(), target.number() + uintptr(l.size)}
	a.targets = push(a.targets, s)
	return s != a.refused
}

// findInterior returns the target of an interior pointer, if there is one.
func (a *aliases) findInterior() (span, bool) {
	targets := a.targets
	if len(targets) == 0 {
		return span{}, false
	}
	slices.SortFunc(targets, func(x, y span) int {
		if x.start == y.start {
			return int(y.end - x.end) // the outer one first
		}
		return int(x.start - y.start)
	})
	for i := 1; i < len(targets); i++ {
		if targets[i].start < targets[i-1].end {
			return targets[i], true
		}
	}
	for _, s := range a.slices {
		i := sort.Search(len(targets), func(i int) bool { return targets[i].start >= s.start })
		if i < len(targets) && targets[i].end <= s.end {
			return targets[i], true
		}
	}
	return span{}, false
}
