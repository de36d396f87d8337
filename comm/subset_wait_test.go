package comm

import (
	"context"
	"errors"
	"testing"
	"time"
)

func TestACommittedSubsetOutlastsItsContextUntilAMemberStalls(t *testing.T) {
	err := Run(func(ctx context.Context, world *Comm) error {
		ended, cancel := context.WithCancel(ctx)
		cancel()
		x := &subsetExchange{c: world}
		receiving := Irecv(world, []int{0}, 0, 0)
		if err := x.await(ended, receiving); !errors.Is(err, context.Canceled) {
			t.Errorf("in the first phase, got %v", err)
		}
		if err := x.awaitCommitted(ended, receiving, time.Millisecond); !errors.Is(err, ErrCut) || errors.Is(err, context.Canceled) {
			t.Errorf("after a stall, got %v", err)
		}
		sent := make(chan error)
		go func() { sent <- Send(ctx, world, []int{1}, 0, 0) }()
		return errors.Join(x.awaitCommitted(ended, receiving, time.Minute), <-sent)
	})
	if err != nil {
		t.Fatal(err)
	}
}
