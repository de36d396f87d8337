package commtest

import (
	"testing"
	"time"
)

// SetCloseDelay replaces closeDelay for the time of a test. No other test may run a job meanwhile.
func SetCloseDelay(t *testing.T, delay time.Duration) {
	usual := closeDelay
	closeDelay = delay
	t.Cleanup(func() { closeDelay = usual })
}
