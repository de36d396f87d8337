package comm

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/transport"
)

// collectives is the state that a communicator's collectives share.
type collectives struct {
	channel *transport.Channel
	layout  layout
	shared  []byte        // room for every rank's data in a share; guarded by running
	running atomic.Uint32 // 1 + the call, or 0
	// These are guarded by running.
	history uint64 // a digest of their calls and roots
	turn    int    // counts them, so that a message left over from one is not taken for a later one's
	failure error  // why they cannot go on
	// announced has, by rank, the last segment that it has announced in the running collective.
	announced map[int]int
}

// call names a collective.
type call uint8

const (
	callBarrier call = iota
	callBcast
	callReduce
	callAllreduce
	callGather
	callGatherv
	callScatter
	callScatterv
	callAllgather
	callAllgatherv
	callAlltoall
	callAlltoallv
	callScan
	callExscan
	callReduceScatter
	callReduceScatterv // the last that fits in a tag
)

func (c call) String() string {
	return [...]string{
		"Barrier", "Bcast", "Reduce", "Allreduce", "Gather", "Gatherv", "Scatter", "Scatterv", "Allgather", "Allgatherv",
		"Alltoall", "Alltoallv", "Scan", "Exscan", "ReduceScatter", "ReduceScatterv",
	}[c]
}

// The tag of a collective's message lets its receiver check that both ranks mean the same:
//
//	| 4 bits: call | 1 bit: spoiled | 1 bit: not empty | 1 bit: more segments | 20 bits: digest | 4 bits: turn |
//
// The digest is of the length, of the root, operator or counts, and of the history.
const (
	callShift  = 27
	spoiledBit = 1 << 26
	filledBit  = 1 << 25 // the empty message that opens a long Allreduce must never pass for an empty Allreduce
	moreBit    = 1 << 24
	digestBits = 20
	turnBits   = 4
	turnMask   = 1<<turnBits - 1
)

func signature(c call, length, detail int) int {
	return int(c)<<callShift | min(length, 1)*filledBit | digestField(uint64(length)*lengthMixer+uint64(detail)*detailMixer)
}

const lengthMixer, detailMixer = 0x9e3779b97f4a7c15, 0xc2b2ae3d27d4eb4f

func digestField(digest uint64) int { return int(digest>>(64-digestBits)) << turnBits }

// remember adds a call or a root to the history. Ranks that disagreed on those, but only sent, find out in the next
// collective, even if that takes no message and so meets none of theirs.
func (c *collectives) remember(fact int) { c.history = (c.history + uint64(fact) + 1) * detailMixer }

// step is one rank's run through one collective. Who talks to whom never depends on the lengths. So a rank that
// finds a mismatch plays its part to the end with empty, spoiled messages: nobody hangs, all who depend on it
// get an error, and the communicator stays in step. Any other error breaks it, and ends all sending.
type step struct {
	ctx     context.Context
	comm    *Comm
	channel *transport.Channel
	tag     int
	// datatype is that of the elements, and elem their size.
	datatype elem.Datatype
	elem     int
	segments
	scratch *scratch // nil until workingMemory is called

	spoiled, broken error
}

// begin starts a collective, which must then be ended.
func (s *step) begin(ctx context.Context, c *Comm, datatype elem.Datatype, tag int) error {
	s.ctx, s.comm, s.channel, s.tag = ctx, c, c.channel, tag
	s.datatype, s.elem = datatype, datatype.Size()
	if err := c.claim(s.call()); err != nil {
		return s.wrap(err)
	}
	if c.failure != nil {
		defer c.running.Store(0)
		return s.wrap(fmt.Errorf("an earlier collective on this communicator failed: %w", c.failure))
	}
	s.tag ^= digestField(c.history) | c.turn&turnMask
	c.turn++
	c.remember(int(s.call()))
	s.broken = ctx.Err()
	return nil
}

func (c *Comm) claim(what call) error {
	if c.closed.Load() || c.job.world.closed.Load() {
		return ErrClosed
	}
	if err := c.checkNotInLoader(); err != nil {
		return err
	}
	if !c.running.CompareAndSwap(0, uint32(what)+1) {
		return ErrOverlap
	}
	return nil
}

func (s *step) end() error {
	c, err := s.comm, s.spoiled
	if s.broken != nil {
		err = c.blame(s.broken)
		// A collective that is given up is lost as a whole, wherever its messages stood.
		if errors.Is(err, ErrCut) && s.ctx.Err() != nil {
			err = s.ctx.Err()
		}
		c.breakCollectives(err)
	}
	if s.scratch != nil {
		s.scratch.release()
	}
	if s.lastSegment > 0 {
		clear(c.announced)
	}
	c.running.Store(0)
	if err != nil {
		return s.wrap(err)
	}
	return nil
}

// breakCollectives closes their channel, so that the ranks that wait for this one fail too.
func (c *Comm) breakCollectives(cause error) {
	c.failure = cause
	// Later calls must not pass for timeouts of their own, which a caller may repeat for ever.
	if errors.Is(cause, context.Canceled) || errors.Is(cause, context.DeadlineExceeded) {
		c.failure = errors.New(cause.Error())
	}
	c.channel.Close()
}

// blame names the dead rank, if there is one, behind a peer's giving up.
func (c *Comm) blame(err error) error {
	if _, left := errors.AsType[*RankLeftError](err); left || errors.Is(err, ErrCut) {
		if failed := c.Failed(); len(failed) > 0 {
			return &RankFailedError{Rank: failed[0]}
		}
	}
	return err
}

func (s *step) call() call           { return call(s.tag >> callShift) }
func (s *step) wrap(err error) error { return fmt.Errorf("%v: %w", s.call(), err) }

// sound reports whether the data so far are worth working on.
func (s *step) sound() bool { return s.spoiled == nil && s.broken == nil }

func (s *step) spoil(format string, args ...any) {
	if s.spoiled == nil {
		s.spoiled = fmt.Errorf("%w: %s", ErrMismatch, fmt.Sprintf(format, args...))
	}
}

// expectLength spoils the step unless one of the caller's slices has the length that the others call for.
func (s *step) expectLength(name string, got, want int) {
	if got != want {
		s.spoil("%s has %d elements on rank %d, and must have %d", name, got, s.comm.Rank(), want)
	}
}

// expectWritable spoils the step if a slice that it would write lies in a table.
func (s *step) expectWritable(buf []byte) {
	if mappings.IsReadOnly(buf) && s.spoiled == nil {
		s.spoiled = fmt.Errorf("%w: on rank %d %w", ErrMismatch, s.comm.Rank(), mappings.ErrReadOnly)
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
		status, err := s.channel.Recv(s.ctx, s.buffer(data), from, AnyTag)
		s.check(status, err, s.tag, len(data))
	}
}

func (s *step) exchange(send []byte, to int, recv []byte, from int) {
	switch {
	case !s.sendsTo(to) || !s.hearsFrom(from):
		s.send(send, to)
		s.recv(recv, from)
	case s.broken == nil:
		status, err := s.channel.Sendrecv(s.ctx, s.buffer(send), to, s.sendTag(), s.buffer(recv), from, AnyTag)
		s.check(status, err, s.tag, len(recv))
	}
}

// check judges a received message, which should have had that tag and so many bytes.
func (s *step) check(status Status, err error, tag, bytes int) {
	if status.Tag&moreBit != 0 {
		s.expectMore(status.Source)
	}
	if err == nil && status.Tag == tag && status.Count*s.elem == bytes {
		return
	}
	_, truncated := errors.AsType[*TruncatedError](err)
	otherSize, ofOtherSize := errors.AsType[*ElementSizeError](err)
	otherType, ofOtherType := errors.AsType[*ElementTypeError](err)
	self, theirs := s.comm.Rank(), call(status.Tag>>callShift)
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

// checkRoot refuses a root before the collective begins: all ranks give the same, so all refuse.
func (c *Comm) checkRoot(what call, root int) error {
	if root < 0 || root >= c.Size() {
		return fmt.Errorf("%v: there is no rank %d to be the root: the ranks are 0 to %d", what, root, c.Size()-1)
	}
	return nil
}
