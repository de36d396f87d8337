package coll

import (
	"cmp"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/lane"
)

// fewRanks is the most ranks for which an algorithm with a step for each rank beats a logarithmic one, on any layout.
const fewRanks = 8

// layout orders a communicator's ranks node by node. The algorithms work on positions in that order, so that their
// trees cross the network as seldom as possible.
type layout struct {
	self   int   // this rank's position
	node   span  // the positions of this rank's node
	starts []int // the first position of each node, and then the size
	// ranks and positions map between positions and ranks. Both are nil if each node's ranks are consecutive, so that
	// a position is the same as a rank.
	ranks, positions []int
	segmentSize      int // in bytes
	scratchSize      int // the most scratch memory for a segment of all parts together
	// flat says that the ranks are few and on one node, so that every rank can exchange data with every other in one
	// step. With more ranks than cores, each step costs a time slice of every rank.
	flat bool
}

func newLayout(self, size int, nodeOf func(rank int) int) layout {
	numbers, nodes, ranks := map[int]int{}, make([]int, size), make([]int, size)
	for rank := range size {
		if _, seen := numbers[nodeOf(rank)]; !seen {
			numbers[nodeOf(rank)] = len(numbers)
		}
		nodes[rank], ranks[rank] = numbers[nodeOf(rank)], rank
	}
	var l layout
	if !slices.IsSorted(nodes) {
		slices.SortStableFunc(ranks, func(a, b int) int { return cmp.Compare(nodes[a], nodes[b]) })
		l.ranks, l.positions = ranks, make([]int, size)
		for position, rank := range ranks {
			l.positions[rank] = position
		}
	}
	for position, rank := range ranks {
		if nodes[rank] == len(l.starts) {
			l.starts = append(l.starts, position)
		}
	}
	l.starts = append(l.starts, size)
	l.self = l.position(self)
	l.node = l.positionsOf(span{nodes[self], nodes[self] + 1})
	l.segmentSize, l.scratchSize = networkSegment, maxScratch
	if l.nodes() == 1 {
		l.segmentSize = nodeSegment
		l.flat = size <= lane.MaxSlotMembers
	}
	return l
}

// inRankOrder returns a layout whose positions are ranks, for operators that may not commute. It has one node.
func (l *layout) inRankOrder() *layout {
	return &layout{self: l.rank(l.self), node: l.all(), starts: []int{0, l.size()}}
}

func (l *layout) size() int  { return l.starts[len(l.starts)-1] }
func (l *layout) nodes() int { return len(l.starts) - 1 }

func (l *layout) rank(position int) int {
	if l.ranks == nil {
		return position
	}
	return l.ranks[position]
}

func (l *layout) position(rank int) int {
	if l.positions == nil {
		return rank
	}
	return l.positions[rank]
}

func (l *layout) nodeAt(position int) int {
	node, first := slices.BinarySearch(l.starts, position)
	if !first {
		node--
	}
	return node
}

// span is a half-open range of positions, nodes, teams or bytes.
type span struct{ lo, hi int }

func (s span) has(position int) bool { return s.lo <= position && position < s.hi }

func (l *layout) all() span { return span{0, l.size()} }

// positionsOf returns the positions of the ranks on a span of nodes.
func (l *layout) positionsOf(nodes span) span { return span{l.starts[nodes.lo], l.starts[nodes.hi]} }
