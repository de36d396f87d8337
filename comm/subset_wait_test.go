package comm

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
)

func TestACommittedSubsetOutlastsItsContextUntilAMemberStalls(t *testing.T) {
	err := Run(func(ctx context.Context, world *Comm) error {
		ended, cancel := context.WithCancel(ctx)
		cancel()
		w := subsetWaiter{exchange: &subsetExchange{c: world}, ctx: ended}
		defer w.interval.stop()
		if err := w.nextInterval(); !errors.Is(err, context.Canceled) {
			t.Errorf("in the first phase, got %v", err)
		}
		w.committed = true
		if err := errors.Join(w.nextInterval(), w.interval.Context.Err()); err != nil {
			t.Errorf("in the second phase, got %v", err)
		}
		w.overdue = time.Now().Add(-backoff.StallLimit)
		if err := w.nextInterval(); !errors.Is(err, ErrCut) || errors.Is(err, context.Canceled) {
			t.Errorf("after a stall, got %v", err)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
