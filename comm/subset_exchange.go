package comm

import (
	"context"
	"errors"
	"math/bits"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
	"github.com/onecopy-hpc/onecopy/transport"
)

// The members of a Subset exchange their entries in attempts. An attempt has two phases of log2(members) steps each, and in
// every step a member sends one message and receives one:
//
//  1. A dissemination barrier. A member whose context ends during this phase withdraws.
//  2. Bruck's allgather of the entries. All members have arrived by now, so a member finishes this phase even if its context ends.
//
// A member that cannot go on aborts the attempt. It starts the sends and receives of all its remaining steps, with the cause in
// place of the entries, and waits for none of them. A member that receives a cause aborts too. So every attempt has the same
// messages however it ends, and none of them can be taken for a later attempt's.
//
// A member that withdraws has sent nothing in the second phase, so no member can finish that attempt. The others start the next one,
// in which they meet that member's next call.

// subsetEntry is what a member contributes to a Subset. With a State other than present, it is the cause of an abort.
type subsetEntry struct {
	ID    uint64 // the member's id for the new group
	List  uint64 // a digest of the member's list
	Rank  int32  // in the parent communicator
	State memberState
}

type memberState int32

const (
	present   memberState = iota
	withdrawn             // its context has ended, and it may call again
	dead
	departed // it has closed the communicator, or given up in the second phase
)

var errWithdrawn = errors.New("a member has withdrawn")

// subsetExchange is one member's part in the exchange.
type subsetExchange struct {
	c       *Comm
	channel *transport.Channel
	set     []int // the members, in rising order
	tag     int
}

// run returns the entries of all members, starting with the caller's own.
func (x *subsetExchange) run(ctx context.Context, own subsetEntry) ([]subsetEntry, error) {
	for ctx.Err() == nil {
		entries, err := x.attempt(ctx, own)
		if !errors.Is(err, errWithdrawn) {
			return entries, err
		}
	}
	return nil, ctx.Err()
}

func (x *subsetExchange) attempt(ctx context.Context, own subsetEntry) ([]subsetEntry, error) {
	size, position := len(x.set), slices.Index(x.set, x.c.Rank())
	steps := bits.Len(uint(size - 1))
	// Each attempt has its own buffers, because the requests of an aborted attempt keep them.
	entries, arrivals := make([]subsetEntry, size), make([]subsetEntry, steps)
	entries[0] = own

	err := x.checkAlive()
	for step := range 2 * steps {
		distance := 1 << (step % steps)
		send, recv := entries[:1], arrivals[step%steps:][:1]
		if step >= steps {
			count := min(distance, size-distance)
			send, recv = entries[:count], entries[distance:][:count]
		}
		if err != nil {
			send = []subsetEntry{x.causeOf(ctx, err)}
		}
		src, dst := x.set[(position+distance)%size], x.set[(position+size-distance)%size]
		sending := x.channel.Isend(bufferOf(send), dst, x.tag, transport.Standard)
		receiving := x.channel.Irecv(bufferOf(recv), src, x.tag)
		if err != nil {
			continue
		}
		await := func(r Request) error {
			if step < steps {
				return x.await(ctx, r)
			}
			return x.awaitCommitted(ctx, r, backoff.StallLimit)
		}
		err = await(receiving)
		if err == nil {
			err = x.errorFrom(recv[0])
		}
		if err == nil {
			err = await(sending)
		}
	}
	return entries, err
}

// deadMember returns a member that is known to be dead.
func (x *subsetExchange) deadMember() (rank int, found bool) {
	for _, rank := range x.c.Failed() {
		if _, member := slices.BinarySearch(x.set, rank); member {
			return rank, true
		}
	}
	return 0, false
}

// checkAlive returns an error if a member is known to be dead.
func (x *subsetExchange) checkAlive() error {
	rank, found := x.deadMember()
	if !found {
		return nil
	}
	if err := x.c.group.Evicted(); err != nil {
		return err
	}
	return x.errorFrom(subsetEntry{Rank: int32(rank), State: dead})
}

// causeOf returns the entry that tells the other members of the error with which the caller aborts.
func (x *subsetExchange) causeOf(ctx context.Context, err error) subsetEntry {
	if failed, ok := errors.AsType[*RankFailedError](err); ok {
		return subsetEntry{Rank: int32(failed.Rank), State: dead}
	}
	if left, ok := errors.AsType[*RankLeftError](err); ok {
		return subsetEntry{Rank: int32(left.Rank), State: departed}
	}
	if errors.Is(err, errWithdrawn) || errors.Is(err, ctx.Err()) {
		return subsetEntry{State: withdrawn}
	}
	return subsetEntry{Rank: int32(x.c.Rank()), State: departed}
}

// errorFrom is the inverse of causeOf, and returns nil for the entry of a member that is present.
func (x *subsetExchange) errorFrom(entry subsetEntry) error {
	rank := int(entry.Rank)
	switch entry.State {
	case present:
		return nil
	case withdrawn:
		return errWithdrawn
	case dead:
		x.c.job.notePeerError(x.c.group.Peer(rank), true)
		return &RankFailedError{Rank: rank}
	default:
		x.c.job.notePeerError(x.c.group.Peer(rank), false)
		return &RankLeftError{Rank: rank}
	}
}
