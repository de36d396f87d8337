package coll

import "github.com/onecopy-hpc/onecopy/transport"

// maxOpen is the most requests that a collective has in flight, however many ranks there are.
const maxOpen = 32

// pipeline is a sliding window of non-blocking transfers, which it waits for in the order in which they started. The
// caller must call waitAll before the segment or the collective ends, and before it reuses the buffers.
type pipeline struct {
	call              *callState
	open              [maxOpen]transfer // a ring buffer
	started, finished int
}

type transfer struct {
	request   transport.Request
	receiving bool
	// tag and bytes are what a receive expects. The tag is an int32 to keep the ring small, since every collective
	// clears the whole ring.
	tag   int32
	bytes int
}

func (p *pipeline) send(data []byte, to int) {
	if s := p.call; s.sendsTo(to) && p.makeRoom() {
		p.add(transfer{request: s.channel.Isend(s.buffer(data), to, s.sendTag(), transport.Standard)})
	}
}

func (p *pipeline) recv(data []byte, from int) {
	if s := p.call; s.receivesFrom(from) && p.makeRoom() {
		p.add(transfer{s.channel.Irecv(s.buffer(data), from, transport.AnyTag), true, int32(s.tag), len(data)})
	}
}

func (p *pipeline) add(t transfer) {
	p.open[p.started%maxOpen] = t
	p.started++
}

// makeRoom waits for the oldest transfer if the ring is full, and reports whether another transfer may start.
func (p *pipeline) makeRoom() bool {
	if p.started-p.finished == maxOpen && p.call.fatalErr == nil {
		p.waitOldest()
	}
	return p.call.fatalErr == nil
}

// waitOldest waits for the oldest transfer. After a fatal error the transfer stays in the ring, because it may still
// be in flight.
func (p *pipeline) waitOldest() {
	s, t := p.call, &p.open[p.finished%maxOpen]
	status, err := t.request.Wait(s.ctx)
	if t.receiving {
		s.checkReceived(status, err, int(t.tag), t.bytes)
	} else {
		s.fatalErr = err
	}
	if s.fatalErr == nil {
		p.finished++
	}
}

// waitAll waits for all transfers. When it returns, none of them uses its buffer any more, even after an error.
func (p *pipeline) waitAll() {
	s := p.call
	for p.finished < p.started && s.fatalErr == nil {
		p.waitOldest()
	}
	if s.fatalErr == nil {
		return
	}
	// Closing the channel, which end would do anyway, finishes every request.
	s.channel.Close()
	for ; p.finished < p.started; p.finished++ {
		_, _ = p.open[p.finished%maxOpen].request.Wait(s.ctx)
	}
}
