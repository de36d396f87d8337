package coll

import "github.com/onecopy-hpc/onecopy/transport"

// maxOpen is how many requests a collective keeps open, whatever the number of ranks.
const maxOpen = 32

// pipeline runs a step's transfers with many peers, several at a time. It waits for them in the order
// in which they began. It must be drained before the segment or the step ends, or its buffers are reused.
type pipeline struct {
	step           *step
	open           [maxOpen]transfer // a ring
	begun, settled int
}

type transfer struct {
	request   transport.Request
	receiving bool
	// These are what a receive expects. The tag is narrow, since every collective clears its whole ring.
	tag   int32
	bytes int
}

func (p *pipeline) send(data []byte, to int) {
	if s := p.step; s.sendsTo(to) && p.makeRoom() {
		p.add(transfer{request: s.channel.Isend(s.buffer(data), to, s.sendTag(), transport.Standard)})
	}
}

func (p *pipeline) recv(data []byte, from int) {
	if s := p.step; s.hearsFrom(from) && p.makeRoom() {
		p.add(transfer{s.channel.Irecv(s.buffer(data), from, transport.AnyTag), true, int32(s.tag), len(data)})
	}
}

func (p *pipeline) add(t transfer) {
	p.open[p.begun%maxOpen] = t
	p.begun++
}

// makeRoom reports whether another transfer may begin.
func (p *pipeline) makeRoom() bool {
	if p.begun-p.settled == maxOpen && p.step.broken == nil {
		p.settleOldest()
	}
	return p.step.broken == nil
}

// settleOldest leaves the transfer in the ring if the step breaks, since it may still be under way.
func (p *pipeline) settleOldest() {
	s, t := p.step, &p.open[p.settled%maxOpen]
	if status, err := t.request.Wait(s.ctx); t.receiving {
		s.check(status, err, int(t.tag), t.bytes)
	} else {
		s.broken = err
	}
	if s.broken == nil {
		p.settled++
	}
}

func (p *pipeline) drain() {
	s := p.step
	for p.settled < p.begun && s.broken == nil {
		p.settleOldest()
	}
	if s.broken == nil {
		return
	}
	s.channel.Close() // the step's end would too; it finishes every request, and so lets go of the buffers
	for ; p.settled < p.begun; p.settled++ {
		_, _ = p.open[p.settled%maxOpen].request.Wait(s.ctx)
	}
}
