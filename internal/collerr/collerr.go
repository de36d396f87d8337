// Package collerr makes the ranks of a collective call agree on one error, when the call has failed on some of them.
package collerr

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/onecopy-hpc/onecopy/comm"
)

// RankError is the error that every rank gets when an allocation or a loader fails. It names the lowest rank that
// failed.
type RankError struct {
	Rank int   // in the communicator that was passed
	Err  error // on other ranks, a copy with the same text that still matches the system error or the context's
}

func (e *RankError) Error() string { return fmt.Sprintf("rank %d: %v", e.Rank, e.Err) }

// Unwrap returns e.Err.
func (e *RankError) Unwrap() error { return e.Err }

// Agree returns, on every rank, a *RankError with the failure of the lowest rank that passes one. It is collective, and
// at least one rank must pass a failure.
func Agree(ctx context.Context, c *comm.Comm, failure error) error {
	failedRank := []int{c.Size()}
	if failure != nil {
		failedRank[0] = c.Rank()
	}
	if err := comm.Allreduce(ctx, c, failedRank, failedRank, comm.Min); err != nil {
		return err
	}
	here := failedRank[0] == c.Rank()
	var sent wireError
	if here {
		sent = encodeError(failure)
	}
	sent, err := comm.BcastValue(ctx, c, sent, failedRank[0])
	if err != nil {
		return err
	}
	if !here {
		failure = sent.decode()
	}
	return &RankError{failedRank[0], failure}
}

// wireError is an error as it travels between ranks.
type wireError struct {
	Errno              syscall.Errno
	Canceled, TimedOut bool
	Text               string
}

func encodeError(err error) (w wireError) {
	errors.As(err, &w.Errno)
	w.Canceled, w.TimedOut = errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded)
	w.Text = err.Error()
	return w
}

func (w *wireError) decode() error {
	e := &remoteError{text: w.Text}
	switch {
	case w.Errno != 0:
		e.cause = w.Errno
	case w.Canceled:
		e.cause = context.Canceled
	case w.TimedOut:
		e.cause = context.DeadlineExceeded
	}
	return e
}

// remoteError is the copy of another rank's error.
type remoteError struct {
	text  string
	cause error
}

func (e *remoteError) Error() string { return e.text }
func (e *remoteError) Unwrap() error { return e.cause }
