package agent

import (
	"time"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// lingerBytes is how much the background processes of each rank may still write while a slow reader extends their
// deadline. It is far more than the pipes of a filter such as tee can hold, but it stops a process that writes for
// ever.
const lingerBytes = size.MiB

// linger tracks the time after the last rank has exited, during which background processes such as output filters may
// finish.
type linger struct {
	outputs []*output
	grace   time.Duration
	limit   int64 // the deadline is not extended once the outputs have sent this many bytes
}

func newLinger(outputs []*output, ranks int, grace time.Duration) *linger {
	l := &linger{outputs: outputs, grace: grace, limit: int64(ranks) * lingerBytes}
	for _, o := range outputs {
		l.limit += o.sent.Load()
		o.stalled.Store(false)
	}
	return l
}

// isBlockedOnReader reports whether output has waited for the reader since the last call, and is still below the limit.
func (l *linger) isBlockedOnReader() bool {
	stalled, sent := false, int64(0)
	for _, o := range l.outputs {
		wasStalled := o.stalled.Swap(false)
		stalled = stalled || wasStalled || o.isFull()
		sent += o.sent.Load()
	}
	return stalled && sent < l.limit
}
