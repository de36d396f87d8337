package comm

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
)

// livenessInterval is how often a member that waits in Subset looks for deaths. The member that it waits for may never call
// Subset, or never repeat it, because that member knows of a death already.
const livenessInterval = 500 * time.Millisecond

// subsetWaiter waits for the requests of one attempt, in intervals.
type subsetWaiter struct {
	exchange  *subsetExchange
	ctx       context.Context
	committed bool      // the attempt is in its second phase
	overdue   time.Time // when the waiter first went on although ctx had ended
	interval  intervalContext
}

func (w *subsetWaiter) await(r Request) error {
	for {
		_, err := r.Wait(&w.interval)
		if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, context.Canceled) {
			return err
		}
		if err := w.nextInterval(); err != nil {
			return err
		}
	}
}

// nextInterval starts another interval, or returns the error with which the wait ends.
func (w *subsetWaiter) nextInterval() error {
	ctxErr := w.ctx.Err()
	switch {
	case ctxErr == nil:
		w.interval.restart(w.ctx)
		return w.exchange.checkAlive()
	case !w.committed:
		return ctxErr
	case w.overdue.IsZero():
		w.overdue = time.Now()
	case time.Since(w.overdue) >= backoff.StallLimit:
		return fmt.Errorf("%w: a member stalled for %v after the call was given up (%s)", ErrCut, backoff.StallLimit, ctxErr.Error())
	}
	w.interval.restart(context.Background())
	return w.exchange.checkAlive()
}

// intervalContext ends with its parent, or after livenessInterval. It is for one goroutine, and sets a timer only when that
// goroutine goes to sleep. The timer of context.WithTimeout would cost as much as all messages of a small Subset.
type intervalContext struct {
	context.Context // the parent
	end             time.Time
	done            <-chan struct{} // nil until the timer is set
	cancel          context.CancelFunc
}

func (c *intervalContext) restart(parent context.Context) {
	c.stop()
	*c = intervalContext{Context: parent, end: time.Now().Add(livenessInterval)}
}

func (c *intervalContext) stop() {
	if c.cancel != nil {
		c.cancel()
	}
}

func (c *intervalContext) Done() <-chan struct{} {
	if c.done == nil {
		timed, cancel := context.WithDeadline(c.Context, c.end)
		c.done, c.cancel = timed.Done(), cancel
	}
	return c.done
}

func (c *intervalContext) Err() error {
	if time.Until(c.end) <= 0 {
		return context.DeadlineExceeded
	}
	return c.Context.Err()
}
