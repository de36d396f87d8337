package rma

import (
	"context"
	"errors"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/transport"
)

// lockProxy is a goroutine that acquires and holds this rank's ticket lock for one remote origin, so that the server
// itself never waits for a lock. An origin has one lock request at a time, so it costs at most one goroutine.
// lock.go lists the steps of a remote lock.
type lockProxy struct {
	slot int // the proxy's index in the control block's slots
	// end tells the goroutine to release the lock, and why. It is nil once it has been called. Only the server calls
	// it, because only the server knows when all of the origin's requests have been handled.
	end   context.CancelCauseFunc
	reads []transport.Request // set before end is called: the replies that still read the window under the lock
	done  chan struct{}       // closed when the goroutine has returned
}

// The reasons for which the server ends a proxy.
var (
	errUnlocked     = errors.New("the origin has unlocked")
	errOriginGone   = errors.New("the origin has died or closed the window")
	errServerClosed = errors.New("the target has closed the window")
)

// startProxy handles a callLock. An origin gets a slot with its first request, and keeps it.
func (s *server) startProxy(origin int, h header) {
	proxy := s.proxies[origin]
	if proxy == nil {
		proxy = &lockProxy{slot: len(s.localPeers) + len(s.proxies)}
		s.proxies[origin] = proxy
		s.own.control.slots[proxy.slot].origin.Store(uint32(origin))
		s.own.control.proxies.Add(1)
	} else {
		s.endProxy(origin, errUnlocked)
		<-proxy.done
	}
	var ctx context.Context
	ctx, proxy.end = context.WithCancelCause(context.Background())
	proxy.done = make(chan struct{})
	s.stopped.Go(func() {
		defer close(proxy.done)
		s.runProxy(ctx, proxy, origin, h)
	})
}

// endProxy tells an origin's proxy, if one is running, to give up the lock. It does not wait.
func (s *server) endProxy(origin int, reason error) {
	if proxy := s.proxies[origin]; proxy != nil && proxy.end != nil {
		proxy.reads = s.takeReads(origin)
		proxy.end(reason)
		proxy.end = nil
	}
}

func (s *server) endProxies(reason error) {
	for origin := range s.proxies {
		s.endProxy(origin, reason)
	}
}

// runProxy is the proxy's goroutine. It acquires the lock for an origin, and holds it until the server ends ctx.
func (s *server) runProxy(ctx context.Context, proxy *lockProxy, origin int, h header) {
	l := locker{s.window, s.own, proxy.slot}
	if !s.grant(ctx, l, origin, h) {
		return
	}
	// This receive fails when the origin dies or closes the window. The server must then drain the origin's requests.
	_, err := s.channel.Recv(ctx, bytesOf(nil), origin, tagNever)
	if ctx.Err() == nil {
		s.sendAsync(bufferFor(header{Call: callOriginGone, Offset: int64(origin)}), s.rank, tagRequest)
		<-ctx.Done()
	}
	_, left := errors.AsType[*comm.RankLeftError](err)
	switch reason := context.Cause(ctx); {
	case errors.Is(reason, errUnlocked):
		// An Unlock whose context ended has not waited for these replies. They fail only if the origin no longer wants
		// them.
		_ = transport.WaitAll(context.Background(), proxy.reads)
		l.release()
	case errors.Is(reason, errServerClosed):
		// The origin cannot finish, and the local peers still map what it has half written. Their error must name this
		// rank.
		l.slot().origin.Store(uint32(s.own.rank))
		l.abandon()
	case left || !s.group.HasFailed(origin):
		l.abandon()
	default:
		l.slot().state.Or(slotDead)
		l.wakeSuccessors()
	}
}

// grant waits for the lock, replies to the origin, and waits for the origin's acknowledgement. It reports whether the
// origin holds the lock. Without the acknowledgement, an origin that died while queued would seem to have died holding
// the lock, which would make the lock unusable.
func (s *server) grant(ctx context.Context, l locker, origin int, h header) bool {
	result, err := l.acquire(ctx, h.Lock)
	if err != nil {
		result.Problem = withdrawn
	}
	if result.Problem != noProblem {
		s.sendAsync(bufferFor(result), origin, int(h.Reply))
		return false
	}
	ack := s.channel.Irecv(bytesOf(nil), origin, tagLockAck)
	s.sendAsync(bufferFor(result), origin, int(h.Reply))
	if _, err := ack.Wait(ctx); err != nil { // the origin gave up or died while it waited, and never held the lock
		ack.Cancel()
		l.release()
		return false
	}
	return true
}
