package comm

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// livenessInterval is how often a member that waits in Subset looks for deaths. The member that it waits for may never call
// Subset, or never repeat it, because that member knows of a death already.
const livenessInterval = 500 * time.Millisecond

// await waits for a request, until ctx ends or a member is known to be dead.
func (x *subsetExchange) await(ctx context.Context, r Request) error {
	watching := deathContext{Context: ctx, exchange: x}
	defer watching.stop()
	_, err := r.Wait(&watching)
	if errors.Is(err, context.Canceled) && ctx.Err() == nil {
		return x.checkAlive()
	}
	return err
}

// awaitCommitted is await for the second phase, which goes on for stallLimit after ctx has ended.
func (x *subsetExchange) awaitCommitted(ctx context.Context, r Request, stallLimit time.Duration) error {
	err := x.await(ctx, r)
	if err == nil || !errors.Is(err, ctx.Err()) {
		return err
	}
	overtime, cancel := context.WithTimeout(context.Background(), stallLimit)
	defer cancel()
	err = x.await(overtime, r)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w: a member stalled for %v after the call was given up (%s)", ErrCut, stallLimit, ctx.Err().Error())
	}
	return err
}

// deathContext ends with its parent, or once a member is known to be dead. It is for one goroutine, and starts to look for deaths
// only when that goroutine goes to sleep. Starting sooner would cost as much as all messages of a small Subset.
type deathContext struct {
	context.Context // the parent, until Done is called
	exchange        *subsetExchange
	cancel          context.CancelFunc // nil until Done is called
}

func (c *deathContext) Done() <-chan struct{} {
	if c.cancel == nil {
		c.Context, c.cancel = context.WithCancel(c.Context)
		go c.exchange.cancelAtDeath(c.Context, c.cancel)
	}
	return c.Context.Done()
}

func (c *deathContext) stop() {
	if c.cancel != nil {
		c.cancel()
	}
}

func (x *subsetExchange) cancelAtDeath(ctx context.Context, cancel context.CancelFunc) {
	ticker := time.NewTicker(livenessInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if _, found := x.deadMember(); found {
				cancel()
			}
		}
	}
}
