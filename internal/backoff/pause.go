package backoff

import (
	"context"
	"time"
)

// Pause sleeps for a duration, and reports false if ctx ends first.
func Pause(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
