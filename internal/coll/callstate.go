package coll

import (
	"context"
	"errors"
	"fmt"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/transport"
)

// callState is one rank's state during one collective. It handles two kinds of error.
//
// A mismatch of lengths, types or operators sets mismatchErr. The rank still runs its algorithm, with empty
// messages that carry mismatchBit. Where the algorithm depends on a length, all choices have some messages in common,
// which show the mismatch before ranks wait for different things (flat.go, alltoall.go, and forwardedPart in parts.go).
// So no rank hangs, every rank whose result depends on this one gets an error, and the communicator stays usable.
//
// Any other error sets fatalErr. The rank then stops sending and receiving, and all later collectives fail.
type callState struct {
	ctx        context.Context
	sequence   *Sequence
	rank, size int
	channel    *transport.Channel
	tag        int
	// datatype is the elements' type, and elem is their size in bytes.
	datatype elem.Datatype
	elem     int
	segments
	scratch      *scratch // nil until scratchBytes is called
	offsetsInUse int      // of sequence.offsets
	posted       bool     // this rank has posted in its collective slot
	isQueued     bool     // the call is nonblocking, and does not hold sequence.running
	journal      *journal // nil unless the call is resumable

	mismatchErr, fatalErr error
}

// begin starts a collective. If it succeeds, the caller must call end.
func (s *callState) begin(ctx context.Context, q *Sequence, datatype elem.Datatype, tag int) error {
	s.prepare(ctx, q, datatype, tag)
	if !s.isQueued {
		err := q.acquire(s.call())
		if err == nil && q.mayHaveQueued {
			err = q.awaitQueued(ctx)
		}
		if err != nil {
			return s.wrap(err)
		}
	} else if s.journal.isResumed() {
		s.resume()
		return nil
	}
	if q.fatalErr != nil {
		defer s.releaseTurn()
		return s.wrap(fmt.Errorf("an earlier collective on this communicator failed: %w", q.fatalErr))
	}
	s.tag ^= digestField(q.history) | q.callCount&countMask
	if s.journal != nil {
		s.journal.tag = s.tag
	}
	q.callCount++
	q.raceClock().Release()
	q.addToHistory(int(s.call()))
	s.fatalErr = ctx.Err()
	return nil
}

func (s *callState) prepare(ctx context.Context, q *Sequence, datatype elem.Datatype, tag int) {
	s.ctx, s.sequence, s.channel, s.tag = ctx, q, q.channel, tag
	s.rank, s.size = q.group.Rank(), q.group.Size()
	s.datatype, s.elem = datatype, datatype.Size()
	if queued, ok := ctx.(*queuedContext); ok {
		s.isQueued, s.journal = true, queued.journal
	}
}

// beginAllToAll is begin for a collective in which every rank hears from all others, and expects the same tag from all.
func (s *callState) beginAllToAll(ctx context.Context, q *Sequence, datatype elem.Datatype, tag int) error {
	s.lockstep = q.layout.flat
	return s.begin(ctx, q, datatype, tag)
}

// beginRooted is begin for a collective with a root. A root that is out of range is refused before any message is
// sent. That is safe because all ranks give the same root, so all of them refuse.
func (s *callState) beginRooted(ctx context.Context, q *Sequence, datatype elem.Datatype, tag, root int) error {
	if size := q.group.Size(); root < 0 || root >= size {
		s.prepare(ctx, q, datatype, tag)
		return s.wrap(fmt.Errorf("there is no rank %d to be the root: the ranks are 0 to %d", root, size-1))
	}
	err := s.begin(ctx, q, datatype, tag)
	if err == nil && !s.journal.isResumed() {
		q.addToHistory(root)
	}
	return err
}

// end finishes a collective and returns its error.
func (s *callState) end() error {
	if s.isSuspended() {
		s.suspend()
		return nil
	}
	q, err := s.sequence, s.mismatchErr
	if err != nil {
		s.postAfterMismatch()
	}
	q.raceClock().Acquire()
	if s.fatalErr != nil {
		err = q.rootCause(s.fatalErr)
		// The context's end may have cut off a message. Report the cause, since the whole collective is lost anyway.
		if errors.Is(err, transport.ErrCut) && s.ctx.Err() != nil {
			err = s.ctx.Err()
		}
		q.fail(err)
	}
	if s.scratch != nil {
		s.scratch.release()
	}
	if s.lastSegment > 0 {
		clear(q.announced)
	}
	s.releaseTurn()
	if err != nil {
		return s.wrap(err)
	}
	return nil
}

func (s *callState) releaseTurn() {
	if !s.isQueued {
		s.sequence.release()
	}
}

func (s *callState) call() Call { return Call(s.tag >> callShift) }

// wrap adds the name of the call that the program made.
func (s *callState) wrap(err error) error {
	name := s.call()
	if s.isQueued {
		name = s.sequence.runningCall()
	}
	return fmt.Errorf("%v: %w", name, err)
}

// ok reports whether there has been no error, so that the buffers hold valid data.
func (s *callState) ok() bool { return s.mismatchErr == nil && s.fatalErr == nil }

// mismatchf records a mismatch, unless one is already recorded.
func (s *callState) mismatchf(format string, args ...any) {
	if s.mismatchErr == nil {
		s.mismatchErr = fmt.Errorf("%w: %s", ErrMismatch, fmt.Sprintf(format, args...))
	}
}

// expectLength records a mismatch if the caller's slice called name has got bytes instead of want.
func (s *callState) expectLength(name string, got, want int) {
	if got != want {
		s.mismatchf("%s has %d elements on rank %d, and must have %d", name, got/s.elem, s.rank, want/s.elem)
	}
}

// expectWritable records a mismatch if an output slice lies in a read-only mapping.
func (s *callState) expectWritable(buf []byte) {
	if mappings.IsReadOnly(buf) && s.mismatchErr == nil {
		s.mismatchErr = fmt.Errorf("%w: on rank %d %w", ErrMismatch, s.rank, mappings.ErrReadOnly)
	}
}

// slice returns a range of buf. After an error it returns nil, because buf may then be too short.
func (s *callState) slice(buf []byte, within span) []byte {
	if !s.ok() {
		return nil
	}
	return buf[within.lo:within.hi]
}

// checkReceived compares a received message with the tag and the length that this rank expected, and records the most
// specific error if they differ.
func (s *callState) checkReceived(status transport.Status, err error, tag, bytes int) {
	if status.Tag&moreBit != 0 && !s.lockstep {
		s.expectMore(status.Source)
	}
	if err == nil && status.Tag == tag && status.Count*s.elem == bytes {
		return
	}
	_, truncated := errors.AsType[*transport.TruncatedError](err)
	otherSize, ofOtherSize := errors.AsType[*transport.ElementSizeError](err)
	otherType, ofOtherType := errors.AsType[*transport.ElementTypeError](err)
	self, theirs := s.rank, Call(status.Tag>>callShift)
	switch {
	case err != nil && !truncated && !ofOtherSize && !ofOtherType:
		s.fatalErr = err
	case theirs != s.call():
		s.fatalErr = fmt.Errorf("%w: rank %d called %v, and rank %d %v", ErrMismatch, status.Source, theirs, self, s.call())
	case (status.Tag^s.tag)&countMask != 0:
		s.fatalErr = fmt.Errorf("%w: ranks %d and %d are out of step: they gave different roots, or called different collectives",
			ErrMismatch, status.Source, self)
	case status.Tag&mismatchBit != 0:
		s.mismatchf("rank %d, or one that it heard from, found so", status.Source)
	case ofOtherSize:
		s.mismatchf("rank %d has elements of %d bytes, and rank %d of %d", status.Source, otherSize.Sent, self, s.elem)
	case ofOtherType:
		s.mismatchf("rank %d has elements of %s, and rank %d of %s", status.Source, otherType.Sent, self, otherType.Expected)
	case status.Count*s.elem != bytes && s.segment == 0 && (status.Tag|tag)&(moreBit|longBit) == 0: // the count of one message among several would mislead
		s.mismatchf("rank %d sent %d elements where rank %d expected %d", status.Source, status.Count, self, bytes/s.elem)
	default:
		s.mismatchf("ranks %d and %d gave different lengths, counts, roots or operators, or earlier different roots or calls", status.Source, self)
	}
}
