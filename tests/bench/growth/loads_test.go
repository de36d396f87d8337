package growth

import (
	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/rma"
)

// load is a kind of object of which a program may have many, such as open receives or communicators.
type load struct {
	name  string
	usual int
	add   func(*rank) error // adds one more object
}

// The operations use tag 0. Each kind of load has a range of its own, so that nothing matches it.
const (
	sentTags     = 1 << 24
	receivedTags = 2 << 24
	polledTags   = 3 << 24
)

var loads = []load{
	{"open receives", 10_000, (*rank).addReceive},
	{"queued messages", 1000, (*rank).addSend}, // ten times as many still have credit
	{"held sends and open receives", 20_000, func(r *rank) error { // the usual number is beyond the credit
		if err := r.addSend(); err != nil {
			return err
		}
		return r.addReceive()
	}},
	{"waiting probes", 200, func(r *rank) error {
		tag := receivedTags + r.added
		go func() { _, _ = comm.Probe[int](r.ctx, r.world, r.peer, tag) }() // it ends with the context
		return nil
	}},
	{"communicators", 50, func(r *rank) error {
		_, err := r.world.Dup(r.ctx)
		return err
	}},
	{"closed communicators", 1000, (*rank).cycleCommunicator},
	{"windows", 10, func(r *rank) error {
		_, err := rma.Allocate[int](r.ctx, r.world, 1)
		return err
	}},
	{"freed windows", 30, (*rank).cycleWindow},
}

func (r *rank) addReceive() error {
	source := []int{r.peer, comm.AnySource}[r.added%2]
	r.requests = append(r.requests, comm.Irecv(r.world, []int{0}, source, receivedTags+r.added))
	return nil
}

func (r *rank) addSend() error {
	comm.Isend(r.world, []int{0}, r.peer, sentTags+r.added)
	return nil
}
