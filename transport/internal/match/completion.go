package match

import "time"

// CompletionQueue lists operations in the order in which they finish, each by the index under which it was attached.
type CompletionQueue struct {
	indices []int
	// These are for the queue's owner, which keeps its list of operations elsewhere.
	// Length is that list's when it was last seen, Taken the index last taken from it, and Scanned the time of its last scan.
	Length, Taken int
	Scanned       time.Time
}

// Attach makes an operation report its finish to the queue, and to no other. One that has finished does so at once.
func (q *CompletionQueue) Attach(op *Op, index int) {
	if op.completions == q && op.index == index {
		return
	}
	op.completions, op.index = q, index
	if op.Finished != 0 {
		q.push(index)
	}
}

func (q *CompletionQueue) push(index int) { q.indices = append(q.indices, index) }

// Pop removes the earliest index, if there is any.
func (q *CompletionQueue) Pop() (index int, ok bool) {
	if len(q.indices) == 0 {
		return 0, false
	}
	index, q.indices = q.indices[0], q.indices[1:]
	return index, true
}

// Completions returns the queue to which the operation is attached, or nil.
func (op *Op) Completions() *CompletionQueue { return op.completions }
