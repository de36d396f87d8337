package coll

// BeginComposite starts a call that consists of several collectives, such as BcastValue. Until EndComposite, the rank's
// status page shows them under that name. It returns ErrOverlap during another such call, whose steps could otherwise
// alternate with this one's.
func (q *Sequence) BeginComposite(name *string) error {
	if !q.composite.CompareAndSwap(nil, name) {
		return ErrOverlap
	}
	return nil
}

// EndComposite ends the call that BeginComposite has started.
func (q *Sequence) EndComposite() { q.composite.Store(nil) }

// callName returns the name under which the status page shows the running collective.
func (q *Sequence) callName(int) string {
	if name := q.composite.Load(); name != nil && q.runningQueued.Load() == 0 {
		return *name
	}
	return q.runningCall().String()
}
