package backoff

import (
	"context"
	"time"
)

// StallLimit is how long an operation that cannot be undone outlasts its caller's context while its peer does nothing.
const StallLimit = 2 * time.Second

// UntilStalled waits for an operation for as long as its peer is at work, and reports whether the operation has finished.
// It gives up once the peer has done nothing for limit.
//
// Await waits for the operation until its context ends. The limit is counted in such calls and not by the clock,
// so that a pause of this process is not blamed on the peer. After each call, advanced reports whether data has moved.
// IsRunning reports whether the peer's process runs. That is costly to find out, so it is asked only after half of the limit.
func UntilStalled(limit time.Duration, await func(context.Context) (finished bool), advanced, isRunning func() bool) bool {
	const steps = 20
	for stalls := 1; stalls <= steps; stalls++ {
		ctx, cancel := context.WithTimeout(context.Background(), limit/steps)
		finished := await(ctx)
		cancel()
		if finished {
			return true
		}
		if advanced() || stalls > steps/2 && isRunning() {
			stalls = 0
		}
	}
	return false
}
