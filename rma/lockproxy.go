package rma

import (
	"context"
	"errors"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/transport"
)

// lockProxy is a rank that takes this rank's lock through the server. A goroutine here claims and holds it on the guest's
// behalf. A rank has one claim at a time, so a flood of lock requests costs one goroutine for each origin.
type lockProxy struct {
	slot int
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

func (s *server) startProxy(origin int, h header) {
	g, c := s.proxies[origin], s.own.control
	if g == nil {
		g = &lockProxy{slot: len(s.localPeers) + len(s.proxies)}
		s.proxies[origin] = g
		c.slots[g.slot].origin.Store(uint32(origin))
		c.proxies.Add(1)
	} else {
		s.endProxy(origin, errUnlocked)
		<-g.done
	}
	var ctx context.Context
	ctx, g.end = context.WithCancelCause(context.Background())
	g.done = make(chan struct{})
	s.stopped.Go(func() {
		defer close(g.done)
		s.runProxy(ctx, g, origin, h)
	})
}

func (s *server) endProxy(origin int, reason error) {
	if g := s.proxies[origin]; g != nil && g.end != nil {
		g.reads = s.takeReads(origin)
		g.end(reason)
		g.end = nil
	}
}

func (s *server) endProxies(reason error) {
	for origin := range s.proxies {
		s.endProxy(origin, reason)
	}
}

// runProxy takes the lock for a guest, and holds it until ctx ends.
func (s *server) runProxy(ctx context.Context, g *lockProxy, origin int, h header) {
	p := locker{s.window, s.own, g.slot}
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
		p.slot().origin.Store(uint32(s.own.rank))
		p.abandon()
	case left || !s.channel.HasFailed(origin):
		p.abandon()
	default:
		p.slot().state.Or(slotDead)
		p.wakeSuccessors()
	}
}

// grant waits for the lock, and answers the origin. It reports whether the origin has learnt that it holds the lock.
func (s *server) grant(ctx context.Context, p locker, origin int, h header) bool {
	result, err := p.acquire(ctx, h.Lock)
	if err != nil {
		result.Problem = withdrawn
	}
	if result.Problem != noProblem {
		s.channel.Isend(bufferFor(result), origin, int(h.Reply), transport.Standard)
		return false
	}
	taken := s.channel.Irecv(bytesOf(nil), origin, tagLockAck)
	s.channel.Isend(bufferFor(result), origin, int(h.Reply), transport.Standard)
	if _, err := taken.Wait(ctx); err != nil { // it gave up or died while it waited, and never held the lock
		taken.Cancel()
		p.release()
		return false
	}
	return true
}
