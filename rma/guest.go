package rma

import (
	"context"
	"errors"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/transport"
)

// guest is a rank that takes this rank's lock through the server. A goroutine here claims and holds it on the guest's
// behalf. A rank has one claim at a time, so a flood of lock requests costs one goroutine for each origin.
type guest struct {
	seat int
	// end tells the goroutine why the claim ends, and is nil once it has. Only the server knows when that is,
	// as it must have handled all of the guest's requests.
	end   context.CancelCauseFunc
	reads []transport.Request // set before end: the replies that still read under the lock
	done  chan struct{}
}

// The reasons why a guest's claim ends.
var (
	errUnlocked     = errors.New("the origin has unlocked")
	errOriginGone   = errors.New("the origin has died or closed the window")
	errServerClosed = errors.New("the target has closed the window")
)

func (s *server) lockFor(origin int, h header) {
	g, c := s.guests[origin], s.own.control
	if g == nil {
		g = &guest{seat: len(s.neighbours) + len(s.guests)}
		s.guests[origin] = g
		c.seats[g.seat].guest.Store(uint32(origin))
		c.guests.Add(1)
	} else {
		s.endClaim(origin, errUnlocked)
		<-g.done
	}
	var ctx context.Context
	ctx, g.end = context.WithCancelCause(context.Background())
	g.done = make(chan struct{})
	s.stopped.Go(func() {
		defer close(g.done)
		s.standIn(ctx, g, origin, h)
	})
}

func (s *server) endClaim(origin int, reason error) {
	if g := s.guests[origin]; g != nil && g.end != nil {
		g.reads = s.takeReads(origin)
		g.end(reason)
		g.end = nil
	}
}

func (s *server) endClaims(reason error) {
	for origin := range s.guests {
		s.endClaim(origin, reason)
	}
}

// standIn takes the lock for a guest, and holds it until ctx ends.
func (s *server) standIn(ctx context.Context, g *guest, origin int, h header) {
	p := party{s.window, s.own, g.seat}
	if !s.grant(ctx, p, origin, h) {
		return
	}
	_, err := s.channel.Recv(ctx, bytesOf(nil), origin, tagNever)
	if ctx.Err() == nil {
		s.channel.Isend(bufferFor(header{Call: callOriginGone, Offset: int64(origin)}), s.rank, tagRequest, transport.Standard)
		<-ctx.Done()
	}
	_, left := errors.AsType[*comm.RankLeftError](err)
	switch reason := context.Cause(ctx); {
	case errors.Is(reason, errUnlocked):
		// An Unlock that gave up has not waited for these. They fail only if the origin no longer wants them.
		_ = transport.WaitAll(context.Background(), g.reads)
		p.release()
	case errors.Is(reason, errServerClosed):
		// The guest cannot finish, and the neighbours still map what it has half written.
		p.own().guest.Store(uint32(s.own.rank))
		p.abandon()
	case left || !s.channel.HasFailed(origin):
		p.abandon()
	default:
		p.own().claim.Or(claimDead)
		p.wakeFollowers()
	}
}

// grant waits for the lock, and answers the origin. It reports whether the origin has learnt that it holds the lock.
func (s *server) grant(ctx context.Context, p party, origin int, h header) bool {
	result, err := p.acquire(ctx, h.Lock)
	if err != nil {
		result.Problem = withdrawn
	}
	if result.Problem != fine {
		s.channel.Isend(bufferFor(result), origin, int(h.Reply), transport.Standard)
		return false
	}
	taken := s.channel.Irecv(bytesOf(nil), origin, tagTaken)
	s.channel.Isend(bufferFor(result), origin, int(h.Reply), transport.Standard)
	if _, err := taken.Wait(ctx); err != nil { // it gave up or died while it waited, and never held the lock
		taken.Cancel()
		p.release()
		return false
	}
	return true
}
