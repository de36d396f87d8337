// Package collerr gives every rank of a collective step the error of the one that failed.
package collerr

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/onecopy-hpc/onecopy/comm"
)

// RankError is how every rank learns that an allocation or a loader failed, and where. Of several, it is the lowest.
type RankError struct {
	Rank int   // in the communicator that was passed
	Err  error // on other ranks, a copy with the same text that still matches the system error or the context's
}

func (e *RankError) Error() string { return fmt.Sprintf("rank %d: %v", e.Rank, e.Err) }

// Unwrap returns e.Err.
func (e *RankError) Unwrap() error { return e.Err }

// Agree returns, on every rank, the failure of the lowest rank that has one. It is collective, and some rank must have one.
func Agree(ctx context.Context, c *comm.Comm, failure error) error {
	culprit := []int{c.Size()}
	if failure != nil {
		culprit[0] = c.Rank()
	}
	if err := comm.Allreduce(ctx, c, culprit, culprit, comm.Min); err != nil {
		return err
	}
	here := culprit[0] == c.Rank()
	sent := make([]wireError, 1)
	if here {
		sent[0] = encodeError(failure)
	}
	if err := comm.Bcast(ctx, c, sent, culprit[0]); err != nil {
		return err
	}
	if !here {
		failure = sent[0].decode()
	}
	return &RankError{culprit[0], failure}
}

// wireError is an error as it travels between ranks.
type wireError struct {
	Errno              syscall.Errno
	Canceled, TimedOut bool
	Length             int
	Text               [2048]byte
}

func encodeError(err error) (w wireError) {
	errors.As(err, &w.Errno)
	w.Canceled, w.TimedOut = errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded)
	w.Length = copy(w.Text[:], err.Error())
	return w
}

func (w *wireError) decode() error {
	e := &remoteError{text: string(w.Text[:min(max(w.Length, 0), len(w.Text))])}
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

type remoteError struct {
	text  string
	cause error
}

func (e *remoteError) Error() string { return e.text }
func (e *remoteError) Unwrap() error { return e.cause }
