package collerr

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"testing"
)

func TestACopyKeepsTheTextAndStillMatchesTheCause(t *testing.T) {
	for _, cause := range []error{syscall.ENOMEM, context.Canceled, context.DeadlineExceeded} {
		original := fmt.Errorf("loading: %w", cause)
		sent := encodeError(original)
		if received := sent.decode(); received.Error() != original.Error() || !errors.Is(received, cause) {
			t.Errorf("%q arrives as %q, which matches its cause: %t", original, received, errors.Is(received, cause))
		}
	}
}
