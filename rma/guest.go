package rma

import (
	"context"
	"errors"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/transport"
)

// guest is a rank of another node that takes this rank's lock. A goroutine here claims and holds it on the guest's
// behalf. A rank has one claim at a time, so a flood of lock requests costs one goroutine for each origin.
type guest struct {
	seat    int
	release context.CancelFunc
	done    chan struct{}
}

func (s *server) lockFor(origin int, h header) {
	s.unlockFor(origin)
	g, c := s.guests[origin], s.own.control
	if g == nil {
		g = &guest{seat: len(s.neighbours) + len(s.guests)}
		if g.seat == len(c.seats) {
			return // only a neighbour could make one too many, and none asks
		}
		s.guests[origin] = g
		c.seats[g.seat].guest.Store(uint32(origin))
		c.guests.Add(1)
	}
	var ctx context.Context
	ctx, g.release = context.WithCancel(s.life)
	g.done = make(chan struct{})
	done := g.done
	s.stopped.Go(func() {
		defer close(done)
		s.standIn(ctx, party{s.window, s.own, g.seat}, origin, h)
	})
}

func (s *server) unlockFor(origin int) {
	if g := s.guests[origin]; g != nil {
		g.release()
		<-g.done
	}
}

// standIn holds the lock until ctx ends or the origin is gone.
func (s *server) standIn(ctx context.Context, p party, origin int, h header) {
	result, err := p.acquire(ctx, h.Lock)
	if err != nil {
		result.Problem = withdrawn
	}
	if result.Problem != fine {
		s.channel.Isend(bufferFor(result), origin, int(h.Reply), transport.Standard)
		return
	}
	taken := s.channel.Irecv(bytesOf(nil), origin, tagTaken)
	s.channel.Isend(bufferFor(result), origin, int(h.Reply), transport.Standard)
	if _, err := taken.Wait(ctx); err != nil { // it gave up or died while it waited, and never held the lock
		taken.Cancel()
		p.release()
		return
	}
	_, err = s.channel.Recv(ctx, bytesOf(nil), origin, tagNever)
	if _, died := errors.AsType[*comm.RankFailedError](err); died {
		p.own().claim.Or(claimDead)
		p.wakeFollowers()
	} else if _, left := errors.AsType[*comm.RankLeftError](err); left {
		p.own().abandon()
		p.wakeFollowers()
	} else if s.life.Err() != nil || errors.Is(err, transport.ErrClosed) {
		// This rank closes, so the guest cannot finish. The neighbours still map what it has half written.
		p.own().guest.Store(uint32(s.own.rank))
		p.own().abandon()
		p.wakeFollowers()
	} else {
		p.release()
	}
}
