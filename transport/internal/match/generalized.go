package match

// Runner runs the functions that finish generalized requests. The machine only keeps it for the callers that wait.
type Runner interface {
	// RunFor lets the calling goroutine do the work for op that no other is doing. Without mayBlock, it does only
	// work that never waits.
	RunFor(op *Op, mayBlock bool)
	// NeedsPolling reports whether the work may depend on a message that the runner itself does not poll for.
	NeedsPolling() bool
}

// StartGeneralized returns a generalized request, as MPI calls an operation that is no message and that a function
// finishes. It has no channel and no place in the protocol, so Cancel, Close and the failure of a peer leave it alone.
func (m *Machine) StartGeneralized(runner Runner) *Op {
	op := takeFree(&m.freeOps)
	op.runner = runner
	return op
}

// FinishGeneralized gives an operation from StartGeneralized its outcome, and wakes its waiters.
func (m *Machine) FinishGeneralized(op *Op, status Status, err error) {
	op.Status, op.runner = status, nil
	m.complete(op, err)
}

// Runner returns the runner of an unfinished generalized request, and nil for any other operation.
func (op *Op) Runner() Runner { return op.runner }
