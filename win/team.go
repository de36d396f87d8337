package win

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/shm"
)

// RankError is how every rank learns that an allocation or a loader failed, and where. Of several, it is the lowest.
type RankError struct {
	Rank int   // in the communicator that was passed
	Err  error // on other ranks, a copy with the same text that still matches the system error or the context's
}

func (e *RankError) Error() string { return fmt.Sprintf("rank %d: %v", e.Rank, e.Err) }

// Unwrap returns e.Err.
func (e *RankError) Unwrap() error { return e.Err }

// team is the ranks of one allocation. It talks on a communicator of its own, so that a failure leaves the caller's usable.
type team struct {
	comm  *comm.Comm
	offer *shm.Offer // this rank's, while it hands a segment out
}

// report is what a rank tells the others at the end of a step. Each step uses a few of the fields.
type report struct {
	Failed    bool
	TypeID    uint64
	OptionsID uint64
	Bytes     int
	HugeBytes int
	PageSize  int
	Address   address
}

// address is that of a shm.Offer, padded with zeros.
type address [40]byte

func (a address) String() string { return string(bytes.TrimRight(a[:], "\x00")) }

// request is the report that opens an allocation.
func request[T any](bytes int, o options) report {
	return report{Bytes: bytes, TypeID: typeID[T](), OptionsID: hash(fmt.Sprint(o))}
}

// checkRequests fails, on all ranks alike, unless each asked for the same kind of array as its node's owner.
func checkRequests(requests []report, ownerOf func(rank int) int) error {
	for rank, r := range requests {
		switch owner := ownerOf(rank); {
		case r.TypeID != requests[owner].TypeID:
			return &RankError{rank, fmt.Errorf("its element type is not that of rank %d", owner)}
		case r.OptionsID != requests[owner].OptionsID:
			return &RankError{rank, fmt.Errorf("its options are not those of rank %d", owner)}
		}
	}
	return nil
}

// exchange ends a step. It returns every rank's report or, if the step failed anywhere, the same error everywhere.
func (t *team) exchange(ctx context.Context, mine report, failure error) ([]report, error) {
	mine.Failed = failure != nil
	reports := make([]report, t.comm.Size())
	if err := comm.Allgather(ctx, t.comm, []report{mine}, reports); err != nil {
		return nil, err
	}
	for _, r := range reports {
		if r.Failed {
			return nil, t.explain(ctx, failure)
		}
	}
	return reports, nil
}

// explain spreads the error of the lowest rank that has one.
func (t *team) explain(ctx context.Context, failure error) error {
	// An owner finds out only now whether it is why others could not fetch.
	if err := t.withdraw(); failure == nil {
		failure = err
	}
	culprit := []int{t.comm.Size()}
	if failure != nil {
		culprit[0] = t.comm.Rank()
	}
	if err := comm.Allreduce(ctx, t.comm, culprit, culprit, comm.Min); err != nil {
		return err
	}
	here := culprit[0] == t.comm.Rank()
	sent := make([]wireError, 1)
	if here {
		sent[0] = encodeError(failure)
	}
	if err := comm.Bcast(ctx, t.comm, sent, culprit[0]); err != nil {
		return err
	}
	if !here {
		failure = sent[0].decode()
	}
	return &RankError{culprit[0], failure}
}

// handOut offers a segment until withdraw, and returns where.
func (t *team) handOut(segment *shm.Segment) (at address, err error) {
	if t.offer, err = segment.Offer(); err == nil {
		copy(at[:], t.offer.Address())
	}
	return at, err
}

func (t *team) withdraw() error {
	offer := t.offer
	if t.offer = nil; offer == nil {
		return nil
	}
	return offer.Close()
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
