package progress

import (
	"slices"

	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// Closed is the channel of operations that are done already.
var Closed <-chan struct{} = func() chan struct{} {
	closed := make(chan struct{})
	close(closed)
	return closed
}()

// doneSignal closes a channel once its operations have finished. It is a match.Waiter, and the engine treats it as a
// sleeping caller. It stays among the waiters of those operations, so the machine never reuses them.
type doneSignal struct {
	engine     *Engine
	pending    []Handle // starts with an unfinished one, or is empty
	needsLinks bool
	done       chan struct{}
}

// Done returns a channel that is closed once all of the handles are done. No handle may be zero.
// Calls that have an operation in common must have all in common, and get the same channel.
func (e *Engine) Done(handles ...Handle) <-chan struct{} {
	handles = withoutDonePrefix(handles)
	if len(handles) == 0 {
		return Closed
	}
	if s := signalOf(handles[0].Op); s != nil {
		return s.done
	}
	pending := slices.DeleteFunc(slices.Clone(handles), Handle.IsDone)
	s := &doneSignal{engine: e, pending: pending, needsLinks: needsLinks(pending), done: make(chan struct{})}
	if s.needsLinks {
		e.sleepers++
	}
	for _, h := range pending {
		e.Machine.AddWaiter(h.Op, s)
		e.Machine.FailOnPeerClose(h.Op)
	}
	if s.needsLinks && !e.polling {
		e.arm()
	}
	return s.done
}

// Wake closes the channel, unless an operation is unfinished. The caller holds the lock.
func (s *doneSignal) Wake() {
	s.pending = withoutDonePrefix(s.pending)
	if len(s.pending) > 0 {
		return
	}
	if s.needsLinks {
		s.engine.sleepers--
	}
	s.engine.woke = true
	close(s.done)
}

func withoutDonePrefix(handles []Handle) []Handle {
	for len(handles) > 0 && handles[0].IsDone() {
		handles = handles[1:]
	}
	return handles
}

func signalOf(op *match.Op) *doneSignal {
	for _, waiter := range op.Waiters {
		if s, ok := waiter.(*doneSignal); ok {
			return s
		}
	}
	return nil
}
