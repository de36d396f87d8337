package codec

import (
	"cmp"
	"reflect"
	"slices"
	"sort"
)

// span is a range of addresses.
type span struct{ start, end uintptr }

// aliases finds the parts of a value that share memory. Equal pointers and maps stay equal in the copy. An interior
// pointer, which points into a slice or into another pointer's target, would not, and is refused.
type aliases struct {
	known []reference
	// byAddress indexes known, once that is too long to search. Entries at the same address have different types, and all
	// but the first are in byType.
	byAddress map[uintptr]int
	byType    map[typedAddress]int

	targets, slices []span
	recordsSlices   bool
	refused         span // the target of an interior pointer that an earlier pass has found
}

type typedAddress struct {
	address uintptr
	goType  reflect.Type
}

func (a *aliases) reset() {
	*a = aliases{known: emptied(a.known), targets: emptied(a.targets), slices: emptied(a.slices)}
}

// number returns the number that a pointer or map begins with in the message, and remembers a new one.
func (a *aliases) number(r reference) int {
	if i := a.find(r); i >= 0 {
		return firstKnownReference + i
	}
	a.known = append(a.known, r)
	if len(a.known) == maxKeptEntries {
		a.byAddress, a.byType = map[uintptr]int{}, map[typedAddress]int{}
		for i := range a.known {
			a.index(i)
		}
	} else if a.byAddress != nil {
		a.index(len(a.known) - 1)
	}
	return newReference
}

func (a *aliases) find(r reference) int {
	if a.byAddress == nil {
		return slices.IndexFunc(a.known, func(k reference) bool { return k.target == r.target && k.layout.unnamed == r.layout.unnamed })
	}
	i, found := a.byAddress[r.target.number()]
	if found && a.known[i].layout.unnamed != r.layout.unnamed {
		i, found = a.byType[typedAddress{r.target.number(), r.layout.unnamed}]
	}
	if !found {
		return -1
	}
	return i
}

func (a *aliases) index(i int) {
	r := a.known[i]
	if _, taken := a.byAddress[r.target.number()]; taken {
		a.byType[typedAddress{r.target.number(), r.layout.unnamed}] = i
	} else {
		a.byAddress[r.target.number()] = i
	}
}

func (a *aliases) addSlice(first address, bytes int) {
	if a.recordsSlices && bytes > 0 {
		a.slices = append(a.slices, span{first.number(), first.number() + uintptr(bytes)})
	}
}

// addTarget records the target of a new pointer. It reports false if that target is refused.
func (a *aliases) addTarget(l *layout, target address) bool {
	if l.size == 0 || l.goType == cachedZoneType {
		return true
	}
	s := span{target.number(), target.number() + uintptr(l.size)}
	a.targets = append(a.targets, s)
	return s != a.refused
}

// findInterior returns the target of an interior pointer, if there is one.
func (a *aliases) findInterior() (span, bool) {
	targets := a.targets
	if len(targets) == 0 {
		return span{}, false
	}
	slices.SortFunc(targets, func(x, y span) int { return cmp.Or(cmp.Compare(x.start, y.start), cmp.Compare(y.end, x.end)) })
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
