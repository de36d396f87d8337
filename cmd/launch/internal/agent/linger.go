package agent

import (
	"time"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// lingerBytes is how much the leftovers of each rank may write under a slow reader: far more than the pipes of
// a filter such as tee can hold, and yet an end to one that writes for ever.
const lingerBytes = size.MiB

// linger is the time after the last rank, in which the filters of their output finish.
type linger struct {
	outputs []*output
	grace   time.Duration
	limit   int64 // for the bytes that the outputs have sent
}

func newLinger(outputs []*output, ranks int, grace time.Duration) *linger {
	l := &linger{outputs: outputs, grace: grace, limit: int64(ranks) * lingerBytes}
	for _, o := range outputs {
		l.limit += o.sent.Load()
		o.stalled.Store(false)
	}
	return l
}

// isHeldUp reports whether output has had to wait for the reader since the last call, and is within the limit.
func (l *linger) isHeldUp() bool {
	stalled, sent := false, int64(0)
	for _, o := range l.outputs {
		stalled = o.stalled.Swap(false) || o.isFull() || stalled
		sent += o.sent.Load()
	}
	return stalled && sent < l.limit
}
