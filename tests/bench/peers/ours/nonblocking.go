package main

import "github.com/onecopy-hpc/onecopy/comm"

func (b *bench) exchangeWaitSome() {
	reqs := b.startExchange()
	for left := len(reqs); left > 0; {
		finished, err := comm.WaitSome(b.ctx, reqs)
		must(err)
		left -= len(finished)
	}
}

func (b *bench) await(request comm.Request) {
	_, err := request.Wait(b.ctx)
	must(err)
}

func (b *bench) ibarrier() { b.await(b.world.Ibarrier()) }
func (b *bench) ibcast()   { b.await(comm.Ibcast(b.world, b.inAt(0), root)) }

func (b *bench) iallreduce() {
	b.await(comm.Iallreduce(b.world, floats(b.out), floats(b.in), comm.Sum))
}

func (b *bench) ibarrierTest() {
	for request := b.world.Ibarrier(); ; {
		_, done, err := request.Test()
		must(err)
		if done {
			return
		}
	}
}
