package coll

import (
	"cmp"
	"slices"

	"github.com/onecopy-hpc/onecopy/transport"
)

// layout orders a communicator's ranks node by node. The algorithms work on positions in that order, so that their
// trees cross the network as seldom as possible.
type layout struct {
	self   int   // this rank's position
	starts []int // the first position of each node, and then the size
	// ranks and positions map between positions and ranks. Both are nil if each node's ranks are consecutive, so that
	// a position is the same as a rank.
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
	l.starts = append(l.starts, size)
	l.self = l.position(self)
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

// span is a half-open range of positions or of bytes.
type span struct{ lo, hi int }

func (s span) has(position int) bool { return s.lo <= position && position < s.hi }

// leader returns the root of the subtree that covers a span: the collective's root if the span has it, or else the
// first position.
func (s span) leader(root int) int {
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

// edge joins this rank to its parent or to a child. Its subtree is the span of positions below the edge.
type edge struct {
	rank    int
	subtree span
}

// tree is one rank's edges in a binomial tree.
type tree struct {
	parent   edge   // rank is ProcNull at the root
	children []edge // the one with the largest subtree first
}

// maxDepth bounds the children of a rank, in a job of any size.
const maxDepth = 48

// binomialTree returns this rank's edges in the tree over whole. It builds the tree by recursive halving: the leader
// of a span is the parent of the leader of the other half. Spans are halved between nodes first and then within a
// node, so every subtree is a contiguous span. The children are appended to room, which can be on the caller's stack.
func (l *layout) binomialTree(whole span, root int, room []edge) tree {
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
		if head := s.leader(root); head == l.self {
			t.children = append(t.children, edge{l.rank(other.leader(root)), other})
		} else if mine.leader(root) == l.self {
			t.parent = edge{l.rank(head), mine}
		}
		s = mine
	}
	return t
}
