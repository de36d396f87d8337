package coll

import (
	"cmp"
	"slices"

	"github.com/onecopy-hpc/onecopy/transport"
)

// layout lines a communicator's ranks up node by node. Collectives work on positions in that line,
// so that their trees cross the network as seldom as they can.
type layout struct {
	self   int   // this rank's position
	starts []int // the first position of each node, and then the size
	// Both are nil if every node's ranks are consecutive, when a position is a rank.
	ranks, positions []int
	segmentSize      int // in bytes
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
	l.starts, l.self = append(l.starts, size), l.position(self)
	l.segmentSize = networkSegment
	if l.nodes() == 1 {
		l.segmentSize = nodeSegment
	}
	return l
}

// inRankOrder returns a layout whose positions are ranks, for operators that may not commute.
func (l *layout) inRankOrder() *layout {
	if l.ranks == nil {
		return l
	}
	return &layout{self: l.rank(l.self), starts: []int{0, l.size()}}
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

// span is the positions, or the bytes, from lo up to hi.
type span struct{ lo, hi int }

func (s span) has(position int) bool { return s.lo <= position && position < s.hi }

// head returns the position that speaks for a span: the root if it is there.
func (s span) head(root int) int {
	if s.has(root) {
		return root
	}
	return s.lo
}

func (l *layout) all() span { return span{0, l.size()} }

func (l *layout) ownNode() span {
	node := l.nodeAt(l.self)
	return span{l.starts[node], l.starts[node+1]}
}

// edge joins this rank to another in a tree. Below it lies the span that the lower of the two speaks for.
type edge struct {
	rank  int
	below span
}

// tree is a rank's place in the tree that halves a span again and again: between nodes, then within one.
type tree struct {
	parent   edge   // rank is ProcNull at the root
	children []edge // the largest first
}

// maxDepth is enough for any job.
const maxDepth = 48

// tree appends the children to room, which spares an allocation.
func (l *layout) tree(whole span, root int, room []edge) tree {
	t := tree{edge{transport.ProcNull, whole}, room}
	for s := whole; s.hi-s.lo > 1; {
		middle := (s.lo + s.hi + 1) / 2
		if first, last := l.nodeAt(s.lo), l.nodeAt(s.hi-1); first != last {
			middle = l.starts[(first+last+2)/2]
		}
		mine, other := span{s.lo, middle}, span{middle, s.hi}
		if other.has(l.self) {
			mine, other = other, mine
		}
		if head := s.head(root); head == l.self {
			t.children = append(t.children, edge{l.rank(other.head(root)), other})
		} else if mine.head(root) == l.self {
			t.parent = edge{l.rank(head), mine}
		}
		s = mine
	}
	return t
}
