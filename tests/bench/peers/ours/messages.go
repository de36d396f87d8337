package main

import "github.com/onecopy-hpc/onecopy/comm"

// roundTrip is a ping-pong within each pair.
func (b *bench) roundTrip(send, receive func(*bench)) {
	if b.leads {
		send(b)
		receive(b)
	} else if b.partner != comm.ProcNull {
		receive(b)
		send(b)
	}
}

func (b *bench) sendToPartner()   { must(comm.Send(b.ctx, b.world, b.outAt(0), b.partner, 0)) }
func (b *bench) recvFromPartner() { got(comm.Recv(b.ctx, b.world, b.inAt(0), b.partner, 0)) }

func (b *bench) recvProbed(status comm.Status) {
	got(comm.Recv(b.ctx, b.world, b.in[:status.Count], status.Source, status.Tag))
}

func (b *bench) pingPong() { b.roundTrip((*bench).sendToPartner, (*bench).recvFromPartner) }

func (b *bench) ssend() {
	b.roundTrip(func(b *bench) { must(comm.Ssend(b.ctx, b.world, b.outAt(0), b.partner, 0)) }, (*bench).recvFromPartner)
}

func (b *bench) recvAny() {
	b.roundTrip((*bench).sendToPartner, func(b *bench) { got(comm.Recv(b.ctx, b.world, b.inAt(0), comm.AnySource, comm.AnyTag)) })
}

func (b *bench) probe() {
	b.roundTrip((*bench).sendToPartner, func(b *bench) {
		b.recvProbed(got(comm.Probe[byte](b.ctx, b.world, comm.AnySource, comm.AnyTag)))
	})
}

func (b *bench) probeAny() {
	b.roundTrip((*bench).sendToPartner, func(b *bench) { b.recvProbed(got(b.world.ProbeAny(b.ctx, comm.AnySource, comm.AnyTag))) })
}

func (b *bench) iprobe() {
	b.roundTrip((*bench).sendToPartner, func(b *bench) {
		for {
			status, found, err := comm.Iprobe[byte](b.world, b.partner, comm.AnyTag)
			must(err)
			if found {
				b.recvProbed(status)
				return
			}
		}
	})
}

func (b *bench) recvNew() {
	b.roundTrip((*bench).sendToPartner, func(b *bench) {
		data, _, err := comm.RecvNew[byte](b.ctx, b.world, b.partner, 0)
		must(err)
		if b.checking {
			copy(b.in, data)
		}
	})
}

// send has no reply, so a leader runs as far ahead as the library lets it.
func (b *bench) send() {
	if b.leads {
		b.sendToPartner()
	} else if b.partner != comm.ProcNull {
		b.recvFromPartner()
	}
}

// shift passes a message around the ring of c's ranks.
func (b *bench) shift(c *comm.Comm) {
	rank, size := c.Rank(), c.Size()
	got(comm.Sendrecv(b.ctx, c, b.outAt(0), (rank+1)%size, 0, b.inAt(0), (rank+size-1)%size, 0))
}

func (b *bench) sendrecv()     { b.shift(b.world) }
func (b *bench) nodeSendrecv() { b.shift(b.node) }

// streamWith is a batch of nonblocking messages within each pair, each with a buffer of its own, and then one reply.
// If reversed is set, the messages have different tags, and the last is asked for first.
func (b *bench) streamWith(isend func(*comm.Comm, []byte, int, int) comm.Request, reversed bool) {
	if b.partner == comm.ProcNull {
		return
	}
	for i := range b.reqs {
		sendTag, recvTag := 0, 0
		if reversed {
			sendTag, recvTag = i, streamDepth-1-i
		}
		if b.leads {
			b.reqs[i] = isend(b.world, b.outAt(i), b.partner, sendTag)
		} else {
			b.reqs[i] = comm.Irecv(b.world, b.inAt(i), b.partner, recvTag)
		}
	}
	for i := range b.reqs {
		got(b.reqs[i].Wait(b.ctx))
	}
	if b.leads {
		got(comm.Recv(b.ctx, b.world, b.in[:0], b.partner, streamDepth))
	} else {
		must(comm.Send(b.ctx, b.world, b.out[:0], b.partner, streamDepth))
	}
}

func (b *bench) stream()         { b.streamWith(comm.Isend[byte], false) }
func (b *bench) issendStream()   { b.streamWith(comm.Issend[byte], false) }
func (b *bench) reversedStream() { b.streamWith(comm.Isend[byte], true) }

// startExchange starts a halo exchange, in which half of the messages go each way around the ring.
func (b *bench) startExchange() []comm.Request {
	neighbours := [2]int{b.previous, b.next}
	for i := range exchanges {
		b.reqs[i] = comm.Irecv(b.world, b.inAt(i), neighbours[i%2], i)
	}
	for i := range exchanges {
		b.reqs[exchanges+i] = comm.Isend(b.world, b.outAt(i), neighbours[1-i%2], i)
	}
	return b.reqs[:2*exchanges]
}

func (b *bench) exchange() { must(comm.WaitAll(b.ctx, b.startExchange())) }

func (b *bench) exchangeWaitAny() {
	reqs := b.startExchange()
	for range reqs {
		_, _, err := comm.WaitAny(b.ctx, reqs)
		must(err)
	}
}

func (b *bench) exchangeTest() {
	for reqs := b.startExchange(); len(reqs) > 0; {
		_, done, err := reqs[0].Test()
		must(err)
		if done {
			reqs = reqs[1:]
		}
	}
}

func (b *bench) exchangeTestAny() {
	reqs := b.startExchange()
	for left := len(reqs); left > 0; {
		_, _, done, err := comm.TestAny(reqs)
		must(err)
		if done {
			left--
		}
	}
}

func (b *bench) exchangeTestAll() {
	reqs := b.startExchange()
	for !got(comm.TestAll(reqs)) {
	}
}

// fanIn has the root serve a request from every other rank, in the order of arrival, with an empty reply.
func (b *bench) fanIn() {
	if b.rank != root {
		must(comm.Send(b.ctx, b.world, b.outAt(0), root, 0))
		got(comm.Recv(b.ctx, b.world, b.in[:0], root, 1))
		return
	}
	for range b.size - 1 {
		source := got(comm.Recv(b.ctx, b.world, b.inAt(root), comm.AnySource, 0)).Source
		must(comm.Send(b.ctx, b.world, b.out[:0], source, 1))
		if b.checking {
			copy(b.inAt(source), b.inAt(root))
			clear(b.inAt(root))
		}
	}
}

// allPairs exchanges a message with every other rank at once.
func (b *bench) allPairs() {
	reqs := b.reqs[:0]
	for distance := 1; distance < b.size; distance++ {
		source := (b.rank + b.size - distance) % b.size
		reqs = append(reqs, comm.Irecv(b.world, b.inAt(source), source, 0))
	}
	for distance := 1; distance < b.size; distance++ {
		target := (b.rank + distance) % b.size
		reqs = append(reqs, comm.Isend(b.world, b.outAt(target), target, 0))
	}
	must(comm.WaitAll(b.ctx, reqs))
}

func (b *bench) cancel() {
	req := comm.Irecv(b.world, b.in, b.previous, 0)
	if !req.Cancel() {
		panic("a receive without a sender cannot be cancelled")
	}
	_, _ = req.Wait(b.ctx) // the error says that it was cancelled
}

// flood has every worker send many messages. The root receives from one worker at a time.
func (b *bench) flood() {
	const messages = 20000
	for worker := 1; worker < b.size; worker++ {
		for range messages {
			switch b.rank {
			case root:
				got(comm.Recv(b.ctx, b.world, b.inAt(0), worker, 0))
			case worker:
				must(comm.Send(b.ctx, b.world, b.outAt(0), root, 0))
			}
		}
	}
}
