package commtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/backoff"
	"github.com/onecopy-hpc/onecopy/internal/diagnosis"
	"github.com/onecopy-hpc/onecopy/internal/private"
)

// closeDelay is how long after the timeout a deadlocked rank is closed. A call that has the job's context has returned by then.
var closeDelay = backoff.StallLimit + time.Second

// watchdog ends the context of a job at its timeout. It first reads what the ranks wait for, as launch --timeout does.
type watchdog struct {
	timeout time.Duration
	ctx     *jobContext
	worlds  []atomic.Pointer[comm.Comm] // by rank; nil until the rank has joined
	report  atomic.Pointer[string]      // nil until the timeout
}

func newWatchdog(ctx context.Context, ranks int, timeout time.Duration) *watchdog {
	return &watchdog{timeout: timeout, ctx: newJobContext(ctx, timeout), worlds: make([]atomic.Pointer[comm.Comm], ranks)}
}

// watch returns once finished is closed.
func (w *watchdog) watch(finished <-chan struct{}) {
	sleep := func(d time.Duration) bool {
		select {
		case <-finished:
			return false
		case <-time.After(d):
			return true
		}
	}
	// A wait counts towards a deadlock if it shows in two readings, which are closer together if the timeout is short.
	settleTime := min(w.timeout/4, diagnosis.SettleTime)
	if !sleep(w.timeout - settleTime) {
		return
	}
	w.observe(settleTime)
	if !sleep(settleTime) {
		return
	}
	lines := diagnosis.Report(diagnosis.Diagnose(w.observe(settleTime)))
	report := fmt.Sprintf("the job has not finished in %v (Job.Timeout)", w.timeout)
	if len(lines) > 0 {
		report += "; what the ranks were doing:\n  " + strings.Join(lines, "\n  ")
	}
	w.report.Store(&report)
	w.ctx.cancel(context.DeadlineExceeded)

	// A deadlock in calls with another context would last until go test gives up, which shows no report.
	// It may begin only after the timeout, so the ranks are read again.
	for sleep(closeDelay) {
		for _, run := range diagnosis.Diagnose(w.observe(settleTime)) {
			for _, rank := range run.Deadlocked {
				_ = w.worlds[rank].Load().Close() // the rank's calls report that
			}
		}
	}
}

// observe returns the state of each rank that has joined.
func (w *watchdog) observe(settleTime time.Duration) []diagnosis.Rank {
	var ranks []diagnosis.Rank
	for i := range w.worlds {
		if world := w.worlds[i].Load(); world != nil {
			page, open := private.Of(world).StatusPage()
			ranks = append(ranks, diagnosis.OfGoroutine(page, open, settleTime))
		}
	}
	return ranks
}

// explain replaces the text of a rank's error by the report, if the timeout has caused that error.
func (w *watchdog) explain(err error) error {
	report := w.report.Load()
	_, failed := errors.AsType[*comm.RankFailedError](err)
	_, left := errors.AsType[*comm.RankLeftError](err)
	matches := func(target error) bool { return errors.Is(err, target) }
	if report != nil && (failed || left || slices.ContainsFunc([]error{context.DeadlineExceeded, comm.ErrCut, comm.ErrClosed}, matches)) {
		return &timeoutError{report: *report, cause: err}
	}
	return err
}

// timeoutError is the error of a rank that the timeout has ended, directly or by ending another rank.
type timeoutError struct {
	report string
	cause  error
}

func (e *timeoutError) Error() string { return e.report }
func (e *timeoutError) Unwrap() error { return e.cause }

// jobContext is a context with a deadline, which the watchdog ends itself. One from context.WithTimeout would end the
// ranks' waits before the watchdog has read them.
type jobContext struct {
	context.Context // the parent
	deadline        time.Time
	ended           context.Context
	cancel          context.CancelCauseFunc
}

func newJobContext(parent context.Context, timeout time.Duration) *jobContext {
	c := &jobContext{Context: parent, deadline: time.Now().Add(timeout)}
	if earlier, has := parent.Deadline(); has && earlier.Before(c.deadline) {
		c.deadline = earlier
	}
	c.ended, c.cancel = context.WithCancelCause(parent)
	return c
}

func (c *jobContext) Deadline() (time.Time, bool) { return c.deadline, true }
func (c *jobContext) Done() <-chan struct{}       { return c.ended.Done() }

func (c *jobContext) Err() error {
	err := c.ended.Err()
	if err != nil && errors.Is(context.Cause(c.ended), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return err
}

// AfterFunc lets package context end a derived context without a goroutine that waits for Done.
func (c *jobContext) AfterFunc(f func()) func() bool { return context.AfterFunc(c.ended, f) }
