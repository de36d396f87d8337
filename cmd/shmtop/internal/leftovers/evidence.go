package leftovers

import (
	"maps"
	"slices"
	"strings"
)

const (
	// minJobDigits is the length from which a job's number in a name is unlikely to be a rank or a counter.
	minJobDigits = 4
	// maxSearchSteps bounds a search for subsets to about a millisecond. It is enough for maxListed files that all count.
	maxSearchSteps = 200_000
)

// evidence is what is known at the end of a run. Its methods read nothing.
type evidence struct {
	// candidates are the objects that the job's user created during the run, and that no other job held or created.
	candidates []candidate
	// left, leftWithOthers and endedWithSibling are as in [Tracker].
	left, leftWithOthers int64
	endedWithSibling     bool
	// alone says that the job had no sibling, and that its user has no other process.
	alone bool
	// siblingsCharge is the siblings' shared memory, and ofSiblingsTime is what the user created since the first began.
	siblingsCharge int64
	ofSiblingsTime []object
}

type candidate struct {
	object
	// created says that a process of the job created the segment, and held that one held the object. Holding alone proves
	// nothing, since a job may read what another wrote. named says that the path has the job's number.
	created, held, named bool
	// unwatched says that a job too short for the recorder to see may have left the object, and raised the figure.
	unwatched bool
}

// sizes has the bytes of some objects. A file with several names counts once.
type sizes map[objectID]int64

func sizesOf(objects []object) sizes {
	s := sizes{}
	for _, o := range objects {
		s[o.id] = o.Bytes
	}
	return s
}

func (s sizes) has(o object) bool {
	_, found := s[o.id]
	return found
}

func (s sizes) sum() (total int64) {
	for _, bytes := range s {
		total += bytes
	}
	return total
}

// hasJobNumber reports whether a path has a job's number, with no digit on either side.
func hasJobNumber(path, number string) bool {
	numbers := strings.FieldsFunc(path, func(r rune) bool { return r < '0' || r > '9' })
	return len(number) >= minJobDigits && slices.Contains(numbers, number)
}

// tie returns the candidates that are the job's.
func (e evidence) tie() []object {
	groups := e.groups()
	needed := explain(groups, e.left)
	if len(needed) == 0 && !e.endedWithSibling {
		needed = explain(groups, e.leftWithOthers)
	}
	named := sizes{}
	for _, c := range e.candidates {
		if c.named && c.Bytes > tolerance {
			named[c.id] = c.Bytes
		}
	}
	namesExplain := matches(named.sum(), e.left)
	unexplained := e.unexplainedOfSiblings(needed)

	var tied []object
	for _, c := range e.candidates {
		mayBeSiblings := c.Bytes <= unexplained+tolerance && !e.alone || (e.endedWithSibling || c.unwatched) && !c.held
		if c.created || namesExplain && named.has(c.object) || needed.has(c.object) && !mayBeSiblings {
			tied = append(tied, c.object)
		}
	}
	return tied
}

// unexplainedOfSiblings returns the part of the siblings' charge for which they have no objects, if the job takes some.
// An object that fits in that part may be theirs, since the job may have left as much in another tmpfs.
func (e evidence) unexplainedOfSiblings(taken sizes) int64 {
	theirs := sizesOf(e.ofSiblingsTime)
	maps.DeleteFunc(theirs, func(id objectID, bytes int64) bool {
		return taken.has(object{id: id}) || bytes > e.siblingsCharge+tolerance
	})
	return max(e.siblingsCharge-theirs.sum(), 0)
}

// groups divides the candidates into groups that each have one creator. If the job was alone, a directory that was
// created during the run is one group, so that its small files count. Any other object is a group by itself.
func (e evidence) groups() []sizes {
	var groups []sizes
	directories, seen := map[string]sizes{}, sizes{}
	for _, c := range e.candidates {
		if seen.has(c.object) {
			continue
		}
		seen[c.id] = c.Bytes
		group := directories[c.newDirectory]
		if group == nil {
			group = sizes{}
			groups = append(groups, group)
		}
		if e.alone && c.newDirectory != "" {
			directories[c.newDirectory] = group
		}
		group[c.id] = c.Bytes
	}
	return groups
}

// explain returns the objects that must be the job's, given that it has left a certain number of bytes: those that are
// in every choice of groups that adds up to the figure. If no choice does, the job has left memory elsewhere, and the
// figure proves nothing. A group within the tolerance may be in any choice, so it is never returned.
func explain(groups []sizes, left int64) sizes {
	search := subsetSearch{low: left - tolerance, high: left + tolerance}
	var large []sizes
	var total int64
	for _, group := range groups {
		switch bytes := group.sum(); {
		case bytes <= tolerance:
			search.low -= bytes
		case bytes <= search.high:
			large = append(large, group)
			search.bytes = append(search.bytes, bytes)
			total += bytes
		}
	}
	search.omitted, search.omittedOnce = make([]bool, len(large)), make([]bool, len(large))
	search.choose(0, 0, total)
	needed := sizes{}
	for i, group := range large {
		if search.found && search.steps <= maxSearchSteps && !search.omittedOnce[i] {
			maps.Copy(needed, group)
		}
	}
	return needed
}

// subsetSearch visits the subsets of some sizes whose sum is from low to high.
type subsetSearch struct {
	bytes     []int64
	low, high int64
	// omitted describes the subset being built, and omittedOnce all those that were found.
	omitted, omittedOnce []bool
	found                bool
	steps                int
}

// choose decides on the sizes from index next on, which add up to rest. sum is that of the sizes chosen so far.
func (s *subsetSearch) choose(next int, sum, rest int64) {
	s.steps++
	if sum > s.high || sum+rest < s.low || s.steps > maxSearchSteps {
		return
	}
	if next == len(s.bytes) {
		s.found = true
		s.steps += len(s.bytes)
		for i, omitted := range s.omitted {
			s.omittedOnce[i] = s.omittedOnce[i] || omitted
		}
		return
	}
	s.omitted[next] = false
	s.choose(next+1, sum+s.bytes[next], rest-s.bytes[next])
	s.omitted[next] = true
	s.choose(next+1, sum, rest-s.bytes[next])
}
