package match

import "time"

// CompletionQueue lists operations in the order in which they finish, so that waiting for any of many operations need
// not scan them. Each operation is known by the index under which it was attached.
type CompletionQueue struct {
	indices []int
	// The machine does not use these fields. They belong to the queue's owner, which keeps the list of operations:
	// Length is the list's length when last seen, Taken has the indices last taken, and Scanned is the time of the last
	// scan.
	Length  int
	Taken   []int
	Scanned time.Time
}

// Attach makes op report its completion to q under index, and no longer to any other queue. An operation that has
// already finished reports at once.
func (q *CompletionQueue) Attach(op *Op, index int) {
	if op.completions == q && op.index == index {
		return
	}
	op.completions, op.index = q, index
	if op.Finished != 0 {
		q.indices = append(q.indices, index)
	}
}

// Pop removes and returns the index of the earliest completion. It reports false if the queue is empty.
func (q *CompletionQueue) Pop() (index int, ok bool) {
	if len(q.indices) == 0 {
		return 0, false
	}
	index, q.indices = q.indices[0], q.indices[1:]
	return index, true
}

// Completions returns the queue to which the operation is attached, or nil.
func (op *Op) Completions() *CompletionQueue { return op.completions }
