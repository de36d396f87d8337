package rma

import (
	"context"
	"errors"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/transport"
)

// lockProxy acquires and holds this rank's ticket lock for one remote origin. Handlers take a lock that is free, and
// release it. The proxy has a goroutine only while something must be waited for: a lock that is taken, the replies that
// still read the window, or the last requests of an origin that has gone. An origin has one lock request at a time, so it
// costs at most one goroutine. lock.go lists the steps of a remote lock.
//
// Only handlers write the fields.
type lockProxy struct {
	slot int // the proxy's index in the control block's slots
	// watch is set while the proxy holds the lock without a goroutine. It receives first the origin's acknowledgement, and
	// then tagNever. Either receive fails when the origin dies or closes the window.
	watch transport.Request
	// end tells the goroutine to release the lock, and why. It is nil once it has been called. Only the server calls
	// it, because only the server knows when all of the origin's requests have been handled.
	end   context.CancelCauseFunc
	reads []transport.Request // set before end is called: the replies that still read the window under the lock
	done  chan struct{}       // closed when the goroutine has returned; nil if there has been none
}

// isRunning reports whether the proxy has a goroutine.
func (p *lockProxy) isRunning() bool {
	select {
	case <-p.done:
		return false
	default:
		return p.done != nil
	}
}

// The reasons for which the server ends a proxy.
var (
	errUnlocked     = errors.New("the origin has unlocked")
	errOriginGone   = errors.New("the origin has died or closed the window")
	errServerClosed = errors.New("the target has closed the window")
)

// startProxy is the handler of a callLock or callTryLock. An origin gets a slot with its first request, and keeps it.
func (s *server) startProxy(origin int, h header) {
	proxy := s.proxies[origin]
	if proxy == nil {
		proxy = &lockProxy{slot: len(s.localPeers) + len(s.proxies)}
		s.proxies[origin] = proxy
		s.own.control.slots[proxy.slot].origin.Store(uint32(origin))
		s.own.control.proxies.Add(1)
	}
	s.endProxy(origin, errUnlocked)
	switch {
	case proxy.isRunning():
		s.remainder = func() error {
			<-proxy.done
			s.group.RunAsHandler(func() { s.startProxy(origin, h) })
			return nil
		}
	case !s.group.HasFailed(origin) && s.lockerInHandler(proxy).tryAcquire(h.Lock):
		s.grantInHandler(proxy, origin, h)
	case h.Call == callTryLock:
		s.replyOutcome(origin, &h, outcome{Problem: withdrawn})
	default:
		s.startGoroutine(proxy, func(ctx context.Context, l locker) {
			if s.grant(ctx, l, origin, h) {
				s.hold(ctx, l, proxy, origin)
			}
		})
	}
}

// grantInHandler is grant for a lock that a handler has taken. The origin sends nothing under the lock before its
// acknowledgement, so without one the lock can be passed on.
func (s *server) grantInHandler(proxy *lockProxy, origin int, h header) {
	proxy.watch = s.group.HandlerRecv(s.channel, bytesOf(nil), origin, tagLockAck, func(_ transport.Status, err error) {
		if err != nil {
			proxy.watch = transport.Request{}
			s.lockerInHandler(proxy).release()
			return
		}
		proxy.watch = s.group.HandlerRecv(s.channel, bytesOf(nil), origin, tagNever, func(transport.Status, error) {
			s.holdOnGoroutine(proxy, origin)
		})
	})
	s.replyOutcome(origin, &h, outcome{})
}

func (s *server) lockerInHandler(proxy *lockProxy) locker {
	return locker{window: s.window, target: s.own, index: proxy.slot, inHandler: true}
}

// startGoroutine gives a proxy its goroutine, whose context the server ends. It runs as a handler.
func (s *server) startGoroutine(proxy *lockProxy, run func(context.Context, locker)) {
	ctx, end := context.WithCancelCause(context.Background())
	done := make(chan struct{})
	proxy.end, proxy.done = end, done
	s.stopped.Go(func() {
		defer close(done)
		run(ctx, locker{window: s.window, target: s.own, index: proxy.slot})
	})
	s.group.HandlerWoke()
}

// holdOnGoroutine passes a lock that a handler has taken on to a goroutine. It runs as a handler.
func (s *server) holdOnGoroutine(proxy *lockProxy, origin int) {
	proxy.watch = transport.Request{}
	s.startGoroutine(proxy, func(ctx context.Context, l locker) { s.hold(ctx, l, proxy, origin) })
}

// endProxy makes an origin's proxy give up the lock, if it holds or wants it. It runs as a handler.
func (s *server) endProxy(origin int, reason error) {
	proxy := s.proxies[origin]
	if proxy == nil || proxy.end == nil && proxy.watch == (transport.Request{}) {
		return
	}
	proxy.reads = s.takeReads(origin)
	if proxy.end == nil {
		s.group.HandlerWithdraw(proxy.watch)
		proxy.watch = transport.Request{}
		if errors.Is(reason, errUnlocked) && proxy.reads == nil {
			s.lockerInHandler(proxy).release()
			return
		}
		s.holdOnGoroutine(proxy, origin)
	}
	proxy.end(reason)
	proxy.end = nil
	s.group.HandlerWoke()
}

// endProxies is endProxy for every origin, on the server's goroutine.
func (s *server) endProxies(reason error) {
	s.group.RunAsHandler(func() {
		for origin := range s.proxies {
			s.endProxy(origin, reason)
		}
	})
}

// hold keeps the lock for an origin until the server ends ctx. It runs on the proxy's goroutine.
func (s *server) hold(ctx context.Context, l locker, proxy *lockProxy, origin int) {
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
// the lock, which would make the lock unusable. It runs on the proxy's goroutine.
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
