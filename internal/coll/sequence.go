package coll

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/transport"
)

// Sequence is a rank's part in the collectives of one communicator, which run one after another.
// Its methods take the bytes of whole elements, and counts in elements. Package comm documents their arguments.
type Sequence struct {
	// First is the member of rank 0, by which the race detector tells communicators apart. It may be left zero.
	First transport.Member

	group   *transport.Group
	channel *transport.Channel
	layout  layout
	running atomic.Uint32 // 1 + the call, or 0
	// These are guarded by running.
	history   uint64      // a digest of the calls and roots
	turn      int         // counts the calls, so that a message left over from one is not taken for a later one's
	failure   error       // why the collectives cannot go on
	shared    []byte      // room for every rank's data in a share
	announced map[int]int // by rank, the last segment that it has announced in the running collective
}

// Init prepares the collectives of a group, on a lane of their own. NodeOf tells on which node a rank of the group is.
func (q *Sequence) Init(group *transport.Group, lane int, nodeOf func(rank int) int) {
	q.group, q.channel = group, group.Channel(lane)
	q.channel.NameCalls(func(int) string { return Call(max(q.running.Load(), 1) - 1).String() })
	q.layout = newLayout(group.Rank(), group.Size(), nodeOf)
}

// Node returns the node of a rank. The nodes are numbered from 0, in the order of their lowest ranks.
func (q *Sequence) Node(rank int) int { return q.layout.nodeAt(q.layout.position(rank)) }

// SetSegmentSize lets tests take the paths of long data with short data. All ranks give the same size.
func (q *Sequence) SetSegmentSize(bytes int) { q.layout.segmentSize = bytes }

// Pause keeps collectives from starting until Resume, and breaks them if a rank is dead.
func (q *Sequence) Pause() error {
	if err := q.claim(Barrier); err != nil {
		return err
	}
	if failed := q.group.Failed(); len(failed) > 0 && q.failure == nil {
		q.fail(&transport.RankFailedError{Rank: failed[0]})
	}
	return nil
}

// Resume ends a Pause.
func (q *Sequence) Resume() { q.release() }

func (q *Sequence) claim(what Call) error {
	if !q.running.CompareAndSwap(0, uint32(what)+1) {
		return ErrOverlap
	}
	return nil
}

func (q *Sequence) release() { q.running.Store(0) }

// fail closes the channel, so that the ranks that wait for this one fail too.
func (q *Sequence) fail(cause error) {
	q.failure = cause
	// Later calls must not pass for timeouts of their own, which a caller may repeat for ever.
	if errors.Is(cause, context.Canceled) || errors.Is(cause, context.DeadlineExceeded) {
		q.failure = errors.New(cause.Error())
	}
	q.channel.Close()
}

// blame names the dead rank, if there is one, behind a peer's giving up.
func (q *Sequence) blame(err error) error {
	if _, left := errors.AsType[*transport.RankLeftError](err); left || errors.Is(err, transport.ErrCut) {
		if failed := q.group.Failed(); len(failed) > 0 {
			return &transport.RankFailedError{Rank: failed[0]}
		}
	}
	return err
}

// remember adds a call or a root to the history. Ranks that disagreed on those, but only sent, find out in the next
// collective, even if that takes no message and so meets none of theirs.
func (q *Sequence) remember(fact int) { q.history = (q.history + uint64(fact) + 1) * detailMixer }
