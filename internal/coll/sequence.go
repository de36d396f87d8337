package coll

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/internal/group"
	"github.com/onecopy-hpc/onecopy/internal/lane"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/transport"
)

// Sequence is one rank's state for the collectives of a communicator, which run one after another. Its methods take
// the bytes of whole elements, and counts in elements. Package comm documents their arguments. A collective that
// starts while another goroutine is in a blocking one fails with ErrOverlap.
type Sequence struct {
	// First is the group's member of rank 0, which identifies the communicator to the race detector. It may be left
	// zero.
	First group.Member

	group   *group.Group
	channel *transport.Channel
	layout  layout
	// withoutSlots is set if channel is not the one to which the group's collective slots belong.
	withoutSlots  bool
	running       atomic.Uint32          // 1 + the Call that a goroutine of the program is in, or 0
	runningQueued atomic.Uint32          // the nonblocking Call that is running, or 0
	composite     atomic.Pointer[string] // see BeginComposite
	mayHaveQueued bool                   // the group's queue may have calls. Only the goroutine that has set running uses this

	// The fields below belong to the group's queue while it has calls, and otherwise to the goroutine that has set running.
	history   uint64      // a digest of all earlier calls and roots
	callCount int         // keeps a message left over from one call from being taken for a later call's
	fatalErr  error       // the error after which no further collective can run
	announced map[int]int // by rank, the last segment that the rank has announced in the running collective
	inFlight  []transfer  // of the running collective, in the order in which they started
	sent      Traffic
	journal   journal       // of the running collective, if it is resumable
	queued    queuedContext // of the running collective, if it is nonblocking

	// These are made on first use, and kept so that a collective need not allocate.
	rankOrder    *layout  // see layoutFor
	up, down     tree     // the last trees that data went up and down
	collected    []byte   // see collectedBytes
	offsets      [2][]int // see newOffsets
	shortScratch []byte   // see scratchBytes
	others       []int    // the result of otherRanks
	receiver     [1]int   // the argument of SendBuffered for one rank
}

// Traffic is a number of messages, and the bytes in them.
type Traffic struct{ Messages, Bytes int }

// Init prepares the collectives of a group.
func (q *Sequence) Init(g *group.Group) {
	q.group = g
	q.channel = g.NamedChannel(lane.Collectives, q.callName)
	q.layout = newLayout(g.Rank(), g.Size(), g.WorldNode)
}

// runningCall returns the collective whose messages are under way.
func (q *Sequence) runningCall() Call {
	if call := q.runningQueued.Load(); call != 0 {
		return Call(call)
	}
	return Call(max(q.running.Load(), 1) - 1)
}

// Node returns the node of a rank. The nodes are numbered from 0, in the order of their lowest ranks.
func (q *Sequence) Node(rank int) int { return q.layout.nodeAt(q.layout.position(rank)) }

// SetSegmentSize lets tests reach the code for long data with short data. All ranks must give the same size.
func (q *Sequence) SetSegmentSize(bytes int) {
	q.layout.segmentSize, q.layout.scratchSize = bytes, segmentsInScratch*bytes
}

// Sent lets tests count the messages of this rank's collectives so far. No collective may be running.
func (q *Sequence) Sent() Traffic { return q.sent }

// otherRanks returns all ranks but this one. They start with the next rank, so that not all ranks serve the same first.
func (q *Sequence) otherRanks() []int {
	for size := q.group.Size(); len(q.others) < size-1; {
		q.others = append(q.others, (q.group.Rank()+1+len(q.others))%size)
	}
	return q.others
}

// Pause waits for the open collectives, and keeps others from starting until Resume. If a member has failed, it also
// makes all later collectives fail.
func (q *Sequence) Pause(ctx context.Context) error {
	if err := q.acquire(Barrier); err != nil {
		return err
	}
	if err := q.awaitQueued(ctx); err != nil {
		return err
	}
	if failed := q.group.Failed(); len(failed) > 0 && q.fatalErr == nil {
		q.fail(&transport.RankFailedError{Rank: failed[0]})
	}
	return nil
}

// Resume ends a Pause.
func (q *Sequence) Resume() { q.release() }

// acquire marks a collective as running, or returns ErrOverlap if another one is.
func (q *Sequence) acquire(what Call) error {
	if !q.running.CompareAndSwap(0, uint32(what)+1) {
		return ErrOverlap
	}
	return nil
}

func (q *Sequence) release() { cpu.StoreRelease(&q.running, 0) }

// fail makes all later collectives fail. It closes the channel, so that the ranks that wait for this rank fail too.
func (q *Sequence) fail(cause error) {
	q.fatalErr = cause
	// Keep only the text of a context's error. Otherwise a later call would look as if it had timed out itself, and
	// its caller might retry forever.
	if errors.Is(cause, context.Canceled) || errors.Is(cause, context.DeadlineExceeded) {
		q.fatalErr = errors.New(cause.Error())
	}
	q.channel.Close()
}

// rootCause replaces the error for a peer that gave up a collective by the rank failure that made it give up, if a
// failure is known.
func (q *Sequence) rootCause(err error) error {
	if _, left := errors.AsType[*transport.RankLeftError](err); left || errors.Is(err, transport.ErrCut) {
		if failed := q.group.Failed(); len(failed) > 0 {
			return &transport.RankFailedError{Rank: failed[0]}
		}
	}
	return err
}

// addToHistory mixes a call or a root into the history. Ranks that disagreed on one, but only sent messages and so
// noticed nothing, find out from the digest in the next collective.
func (q *Sequence) addToHistory(fact int) { q.history = (q.history + uint64(fact) + 1) * detailMixer }

// raceClock returns the race detector's clock for the running collective. Each rank releases it on entry and acquires
// it on return. Each call has its own clock, so the detector sees no order among what the ranks do between two calls.
func (q *Sequence) raceClock() race.Clock {
	if !race.Enabled {
		return race.Clock{}
	}
	type key struct {
		first           group.Member
		size, callCount int
	}
	return race.ClockOf(key{q.First, q.group.Size(), q.callCount})
}
