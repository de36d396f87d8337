package coll

import (
	"iter"

	"github.com/onecopy-hpc/onecopy/transport"
)

// fan is the most children that a rank has in a tree, on its own node and on other nodes.
type fan struct{ local, remote int }

// A rank's link carries the data once for each remote child. So long data passes through a binary tree between nodes,
// in pipelined segments, and takes twice the time of one transfer however many nodes there are.
var (
	// A local reader copies for itself, and costs its parent only a frame. 16 frames take about as long as another
	// level would, and two levels reach 273 ranks.
	bcastFan = fan{local: 16, remote: 2}
	// A parent combines the data of every child, so the slowest rank does the work of 4 whatever the size of the node.
	reduceFan = fan{local: 4, remote: 2}
	// The short parts of a Gather or Scatter cost a parent only a message for each child.
	partsFan = fan{local: 16, remote: 8}
)

// treeShape is all that a tree depends on.
type treeShape struct {
	layout *layout
	whole  span // the positions in the tree: all, or some of one node
	root   int  // a position
	fan    fan
}

// edge joins this rank to its parent or to a child. Its subtree is the span of positions below the edge.
type edge struct {
	rank    int
	subtree span
}

// tree is one rank's edges in a k-ary tree of nodes, whose leaders are the roots of k-ary trees within their nodes.
// The root leads its own node, and the first rank leads any other. Every subtree is a contiguous span.
type tree struct {
	shape  treeShape
	parent edge // its rank is ProcNull at the root
	// children has the local children and then the remote ones. Each child's subtree adjoins the span of this rank and
	// the earlier children, so that a reduction in this order keeps the order of the positions.
	children []edge
	local    []int // the ranks of the local children
}

// build sets t to this rank's edges in a tree, and returns t. It is quick if t has that shape already.
func (t *tree) build(shape treeShape) *tree {
	if t.shape == shape {
		return t
	}
	l := shape.layout
	*t = tree{shape, edge{transport.ProcNull, shape.whole}, t.children[:0], t.local[:0]}
	node := span{max(l.node.lo, shape.whole.lo), min(l.node.hi, shape.whole.hi)}
	parent, subtree := node.descend(node.leader(shape.root), l.self, shape.fan.local)
	for below := range subtree.subtrees(l.self, shape.fan.local) {
		t.children = append(t.children, edge{l.rank(below.lo), below})
		t.local = append(t.local, l.rank(below.lo))
	}
	if parent != noParent {
		t.parent = edge{l.rank(parent), subtree}
	} else if node != shape.whole {
		t.addRemoteEdges()
	}
	return t
}

// addRemoteEdges adds the edges of a node's leader to other leaders.
func (t *tree) addRemoteEdges() {
	l, root := t.shape.layout, t.shape.root
	self := l.nodeAt(l.self)
	parent, subtree := span{0, l.nodes()}.descend(l.nodeAt(root), self, t.shape.fan.remote)
	if parent != noParent {
		t.parent = edge{l.rank(l.positionsOf(span{parent, parent + 1}).leader(root)), l.positionsOf(subtree)}
	}
	for below := range subtree.subtrees(self, t.shape.fan.remote) {
		t.children = append(t.children, edge{l.rank(l.starts[below.lo]), l.positionsOf(below)})
	}
}

func (t *tree) remote() []edge { return t.children[len(t.local):] }

// leader returns the root if the span has it, or else the first position.
func (s span) leader(root int) int {
	if s.has(root) {
		return root
	}
	return s.lo
}

const noParent = -1

// descend returns the parent and the subtree of a member, in the k-ary tree over the span.
func (s span) descend(root, member, k int) (parent int, subtree span) {
	parent, subtree = noParent, s
	for head := root; head != member; head = subtree.lo {
		parent = head
		for below := range subtree.subtrees(head, k) {
			if below.has(member) {
				subtree = below
				break
			}
		}
	}
	return parent, subtree
}

// subtrees divides the span, less its head, into at most k even spans. On each side of the head it yields the nearest
// first. The head of such a subtree is its first member.
func (s span) subtrees(head, k int) iter.Seq[span] {
	return func(yield func(span) bool) {
		before, after := head-s.lo, s.hi-head-1
		left, right := before, after // the numbers of subtrees
		if before+after > k {
			left = max(k*before/(before+after), min(before, 1))
			right = min(k-left, after)
		}
		for i := range left {
			if !yield(span{head - before*(i+1)/left, head - before*i/left}) {
				return
			}
		}
		for i := range right {
			if !yield(span{head + 1 + after*i/right, head + 1 + after*(i+1)/right}) {
				return
			}
		}
	}
}
