package coll

import (
	"context"
	"errors"
	"fmt"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/transport"
)

// step is one rank's run through one collective. Who talks to whom never depends on the lengths. So a rank that
// finds a mismatch plays its part to the end with empty, spoiled messages: nobody hangs, all who depend on it
// get an error, and the communicator stays in step. Any other error breaks it, and ends all sending.
type step struct {
	ctx        context.Context
	sequence   *Sequence
	rank, size int
	channel    *transport.Channel
	tag        int
	// datatype is that of the elements, and elem their size.
	datatype elem.Datatype
	elem     int
	segments
	scratch *scratch // nil until workingMemory is called

	spoiled, broken error
}

// begin starts a collective, which must then be ended.
func (s *step) begin(ctx context.Context, q *Sequence, datatype elem.Datatype, tag int) error {
	s.prepare(ctx, q, datatype, tag)
	if err := q.claim(s.call()); err != nil {
		return s.wrap(err)
	}
	if q.failure != nil {
		defer q.release()
		return s.wrap(fmt.Errorf("an earlier collective on this communicator failed: %w", q.failure))
	}
	s.tag ^= digestField(q.history) | q.turn&turnMask
	q.turn++
	q.raceClock().Release()
	q.remember(int(s.call()))
	s.broken = ctx.Err()
	return nil
}

func (s *step) prepare(ctx context.Context, q *Sequence, datatype elem.Datatype, tag int) {
	s.ctx, s.sequence, s.channel, s.tag = ctx, q, q.channel, tag
	s.rank, s.size = q.group.Rank(), q.group.Size()
	s.datatype, s.elem = datatype, datatype.Size()
}

// beginRooted refuses a root before the collective begins: all ranks give the same, so all refuse.
func (s *step) beginRooted(ctx context.Context, q *Sequence, datatype elem.Datatype, tag, root int) error {
	if size := q.group.Size(); root < 0 || root >= size {
		return fmt.Errorf("%v: there is no rank %d to be the root: the ranks are 0 to %d", Call(tag>>callShift), root, size-1)
	}
	err := s.begin(ctx, q, datatype, tag)
	if err == nil {
		q.remember(root)
	}
	return err
}

func (s *step) end() error {
	q, err := s.sequence, s.spoiled
	q.raceClock().Acquire()
	if s.broken != nil {
		err = q.blame(s.broken)
		// A collective that is given up is lost as a whole, wherever its messages stood.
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
	q.release()
	if err != nil {
		return s.wrap(err)
	}
	return nil
}

func (s *step) call() Call           { return Call(s.tag >> callShift) }
func (s *step) wrap(err error) error { return fmt.Errorf("%v: %w", s.call(), err) }

// sound reports whether the data so far are worth working on.
func (s *step) sound() bool { return s.spoiled == nil && s.broken == nil }

func (s *step) spoil(format string, args ...any) {
	if s.spoiled == nil {
		s.spoiled = fmt.Errorf("%w: %s", ErrMismatch, fmt.Sprintf(format, args...))
	}
}

// expectLength spoils the step unless one of the caller's slices has the bytes that the others call for.
func (s *step) expectLength(name string, got, want int) {
	if got != want {
		s.spoil("%s has %d elements on rank %d, and must have %d", name, got/s.elem, s.rank, want/s.elem)
	}
}

// expectWritable spoils the step if a slice that it would write lies in a table.
func (s *step) expectWritable(buf []byte) {
	if mappings.IsReadOnly(buf) && s.spoiled == nil {
		s.spoiled = fmt.Errorf("%w: on rank %d %w", ErrMismatch, s.rank, mappings.ErrReadOnly)
	}
}

// part cuts a piece from a buffer, whose length cannot be relied on once the step is spoiled.
func (s *step) part(buf []byte, within span) []byte {
	if !s.sound() {
		return nil
	}
	return buf[within.lo:within.hi]
}

func (s *step) buffer(data []byte) transport.Buffer {
	if s.spoiled != nil {
		data = nil
	}
	return transport.Buffer{Bytes: data, Elem: int(s.datatype)}
}

func (s *step) sendTag() int {
	if s.spoiled != nil {
		return s.tag | spoiledBit
	}
	return s.tag
}

func (s *step) send(data []byte, to int) {
	if s.broken == nil && s.sendsTo(to) {
		s.broken = s.channel.Send(s.ctx, s.buffer(data), to, s.sendTag(), transport.Standard)
	}
}

func (s *step) recv(data []byte, from int) {
	if s.broken == nil && s.hearsFrom(from) {
		status, err := s.channel.Recv(s.ctx, s.buffer(data), from, transport.AnyTag)
		s.check(status, err, s.tag, len(data))
	}
}

func (s *step) exchange(send []byte, to int, recv []byte, from int) {
	switch {
	case !s.sendsTo(to) || !s.hearsFrom(from):
		s.send(send, to)
		s.recv(recv, from)
	case s.broken == nil:
		status, err := s.channel.Sendrecv(s.ctx, s.buffer(send), to, s.sendTag(), s.buffer(recv), from, transport.AnyTag)
		s.check(status, err, s.tag, len(recv))
	}
}

// check judges a received message, which should have had that tag and so many bytes.
func (s *step) check(status transport.Status, err error, tag, bytes int) {
	if status.Tag&moreBit != 0 {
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
		s.broken = err
	case theirs != s.call():
		s.broken = fmt.Errorf("%w: rank %d called %v, and rank %d %v", ErrMismatch, status.Source, theirs, self, s.call())
	case (status.Tag^s.tag)&turnMask != 0:
		s.broken = fmt.Errorf("%w: ranks %d and %d are out of step: they gave different roots, or called different collectives",
			ErrMismatch, status.Source, self)
	case status.Tag&spoiledBit != 0:
		s.spoil("rank %d, or one that it heard from, found so", status.Source)
	case ofOtherSize:
		s.spoil("rank %d has elements of %d bytes, and rank %d of %d", status.Source, otherSize.Sent, self, s.elem)
	case ofOtherType:
		s.spoil("rank %d has elements of %s, and rank %d of %s", status.Source, otherType.Sent, self, otherType.Expected)
	case status.Count*s.elem != bytes && s.segment == 0 && (status.Tag|tag)&moreBit == 0: // a segment's count would mislead
		s.spoil("rank %d sent %d elements where rank %d expected %d", status.Source, status.Count, self, bytes/s.elem)
	default:
		s.spoil("ranks %d and %d gave different lengths, counts, roots or operators, or earlier different roots or calls", status.Source, self)
	}
}
