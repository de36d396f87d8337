package growth

import (
	"errors"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/rma"
	"github.com/onecopy-hpc/onecopy/win"
)

// operation is a call of the public API, together with the calls that it needs in order to finish. Both ranks make it at the
// same time.
type operation struct {
	name string
	call func(*rank) error
}

var oneEach = []int{1, 1}

var operations = []operation{
	{"Send, Recv", func(r *rank) error { return r.roundTrip(func() error { return r.recv(r.peer) }) }},
	{"Recv from any source", func(r *rank) error { return r.roundTrip(func() error { return r.recv(comm.AnySource) }) }},
	{"RecvNew", func(r *rank) error { return r.roundTrip(r.recvNew) }},
	{"Probe, Recv", func(r *rank) error { return r.roundTrip(r.probeAndRecv) }},
	{"Iprobe until found, Recv", func(r *rank) error { return r.roundTrip(r.iprobeAndRecv) }},
	{"Iprobe over as many tags", func(r *rank) error {
		_, _, err := comm.Iprobe[int](r.world, r.peer, polledTags+r.calls%r.added)
		return err
	}},
	{"Sendrecv", func(r *rank) error {
		return errorOf(comm.Sendrecv(r.ctx, r.world, r.out, r.peer, 0, r.in, r.peer, 0))
	}},
	{"Irecv, Ssend, Wait", func(r *rank) error {
		receiving := r.irecv()
		return errors.Join(comm.Ssend(r.ctx, r.world, r.out, r.peer, 0), errorOf(receiving.Wait(r.ctx)))
	}},
	{"Irecv, Isend, WaitAll", func(r *rank) error {
		return comm.WaitAll(r.ctx, []comm.Request{r.irecv(), comm.Isend(r.world, r.out, r.peer, 0)})
	}},
	{"Irecv, Issend, TestAll", func(r *rank) error {
		requests := []comm.Request{r.irecv(), comm.Issend(r.world, r.out, r.peer, 0)}
		return until(func() (bool, error) { return comm.TestAll(requests) })
	}},
	{"WaitAny of all requests", func(r *rank) error {
		return r.roundTripAmongRequests(func() error {
			_, _, err := comm.WaitAny(r.ctx, r.requests)
			return err
		})
	}},
	{"WaitSome of all requests", func(r *rank) error {
		return r.roundTripAmongRequests(func() error { return errorOf(comm.WaitSome(r.ctx, r.requests)) })
	}},
	{"Irecv, Done, Wait", func(r *rank) error {
		return r.roundTrip(func() error {
			receiving := r.irecv()
			<-receiving.Done()
			return errorOf(receiving.Wait(r.ctx))
		})
	}},
	{"TestAny of all requests", func(r *rank) error {
		return r.roundTripAmongRequests(func() error {
			return until(func() (bool, error) {
				_, _, done, err := comm.TestAny(r.requests)
				return done, err
			})
		})
	}},
	{"Irecv, Cancel", func(r *rank) error { return r.cancel(r.irecv()) }},
	{"Issend, Cancel", func(r *rank) error { return r.cancel(comm.Issend(r.world, r.out, r.peer, 1)) }},

	{"Barrier", func(r *rank) error { return r.latest.Barrier(r.ctx) }},
	{"Bcast", func(r *rank) error { return comm.Bcast(r.ctx, r.latest, r.in, r.calls%2) }},
	{"Reduce", func(r *rank) error { return comm.Reduce(r.ctx, r.latest, r.out, r.in, comm.Sum, r.calls%2) }},
	{"Allreduce", func(r *rank) error { return comm.Allreduce(r.ctx, r.latest, r.out, r.in, comm.Sum) }},
	{"Ibarrier, Ibcast, Iallreduce, WaitAll", func(r *rank) error {
		return comm.WaitAll(r.ctx, []comm.Request{
			r.latest.Ibarrier(), comm.Ibcast(r.latest, r.in[:1], r.calls%2), comm.Iallreduce(r.latest, r.out[1:], r.in[1:], comm.Sum),
		})
	}},
	{"Gather", func(r *rank) error { return comm.Gather(r.ctx, r.latest, r.out[:1], r.in, r.calls%2) }},
	{"Gatherv", func(r *rank) error { return comm.Gatherv(r.ctx, r.latest, r.out[:1], r.in, oneEach, r.calls%2) }},
	{"Scatter", func(r *rank) error { return comm.Scatter(r.ctx, r.latest, r.out, r.in[:1], r.calls%2) }},
	{"Scatterv", func(r *rank) error { return comm.Scatterv(r.ctx, r.latest, r.out, r.in[:1], oneEach, r.calls%2) }},
	{"Allgather", func(r *rank) error { return comm.Allgather(r.ctx, r.latest, r.out[:1], r.in) }},
	{"Allgatherv", func(r *rank) error { return comm.Allgatherv(r.ctx, r.latest, r.out[:1], r.in, oneEach) }},
	{"Alltoall", func(r *rank) error { return comm.Alltoall(r.ctx, r.latest, r.out, r.in) }},
	{"Alltoallv", func(r *rank) error { return comm.Alltoallv(r.ctx, r.latest, r.out, r.in, oneEach, oneEach) }},
	{"Scan, Exscan, Barrier", func(r *rank) error {
		return errors.Join(comm.Scan(r.ctx, r.latest, r.out, r.in, comm.Sum), comm.Exscan(r.ctx, r.latest, r.out, r.in, comm.Sum), r.latest.Barrier(r.ctx))
	}},
	{"ReduceScatter", func(r *rank) error { return comm.ReduceScatter(r.ctx, r.latest, r.out, r.in[:1], comm.Sum) }},
	{"Dup, Barrier, Close", (*rank).cycleCommunicator},
	{"Shrink, Close", func(r *rank) error {
		c, err := r.latest.Shrink(r.ctx)
		if err != nil {
			return err
		}
		return c.Close()
	}},

	{"win: Fence", func(r *rank) error { return r.shared.Fence(r.ctx) }},
	{"win: AllocateShared, Free", func(r *rank) error {
		w, err := win.AllocateShared[int](r.ctx, r.node, 1)
		if err != nil {
			return err
		}
		return w.Free(r.ctx)
	}},
	{"win: LoadOnce, Close", func(r *rank) error {
		table, err := win.LoadOnce(r.ctx, r.world, 1, func([]int) error { return nil })
		if err != nil {
			return err
		}
		return table.Close()
	}},

	{"rma: Allocate, Free", (*rank).cycleWindow},
	{"rma: Lock, Put, Unlock", func(r *rank) error { return r.locked(r.put) }},
	{"rma: Lock, Get, Unlock", func(r *rank) error {
		return r.locked(func() error { return r.window.Get(r.ctx, r.in, r.peer, 0) })
	}},
	{"rma: Lock, Accumulate, Unlock", func(r *rank) error {
		return r.locked(func() error { return rma.Accumulate(r.ctx, r.window, r.out, r.peer, 0, comm.Sum) })
	}},
	{"rma: Lock, FetchAndOp, Unlock", func(r *rank) error {
		return r.locked(func() error { return errorOf(rma.FetchAndOp(r.ctx, r.window, 1, r.peer, 0, comm.Sum)) })
	}},
	{"rma: Lock, CompareAndSwap, Unlock", func(r *rank) error {
		return r.locked(func() error { return errorOf(rma.CompareAndSwap(r.ctx, r.window, 0, 1, r.peer, 0)) })
	}},
	{"rma: LockAll, Rput, Flush, UnlockAll", func(r *rank) error {
		w := r.window
		return errors.Join(w.LockAll(r.ctx), w.Rput(r.ctx, r.out, r.peer, 0).Wait(r.ctx), w.Flush(r.ctx, r.peer), w.UnlockAll(r.ctx))
	}},
	{"rma: Post, Start, Put, Complete, Wait", func(r *rank) error {
		w, peers := r.window, []int{r.peer}
		return errors.Join(w.Post(peers), w.Start(r.ctx, peers), r.put(), w.Complete(r.ctx), w.Wait(r.ctx))
	}},
	{"rma: Fence, Put, Fence", func(r *rank) error { return errors.Join(r.window.Fence(r.ctx), r.put(), r.window.Fence(r.ctx)) }},
}

func errorOf[T any](_ T, err error) error { return err }

func until(test func() (done bool, err error)) error {
	for {
		if done, err := test(); done || err != nil {
			return err
		}
	}
}

// roundTrip has rank 0 send and then receive, and rank 1 do the reverse.
func (r *rank) roundTrip(receive func() error) error {
	if r.peer == 1 {
		return errors.Join(r.send(), receive())
	}
	return errors.Join(receive(), r.send())
}

// roundTripAmongRequests puts the receive of a roundTrip at the end of the load's requests.
func (r *rank) roundTripAmongRequests(wait func() error) error {
	return r.roundTrip(func() error {
		r.requests = append(r.requests, r.irecv())
		err := wait()
		r.requests = r.requests[:len(r.requests)-1]
		return err
	})
}

func (r *rank) send() error           { return comm.Send(r.ctx, r.world, r.out, r.peer, 0) }
func (r *rank) recv(source int) error { return errorOf(comm.Recv(r.ctx, r.world, r.in, source, 0)) }
func (r *rank) irecv() comm.Request   { return comm.Irecv(r.world, r.in, r.peer, 0) }
func (r *rank) put() error            { return r.window.Put(r.ctx, r.out, r.peer, 0) }

func (r *rank) recvNew() error {
	_, _, err := comm.RecvNew[int](r.ctx, r.world, r.peer, 0)
	return err
}

func (r *rank) probeAndRecv() error {
	return errors.Join(errorOf(comm.Probe[int](r.ctx, r.world, r.peer, 0)), r.recv(r.peer))
}

func (r *rank) iprobeAndRecv() error {
	err := until(func() (bool, error) {
		_, found, err := comm.Iprobe[int](r.world, r.peer, 0)
		return found, err
	})
	return errors.Join(err, r.recv(r.peer))
}

func (r *rank) cancel(request comm.Request) error {
	request.Cancel()
	if _, err := request.Wait(r.ctx); !errors.Is(err, comm.ErrCancelled) {
		return errors.Join(errors.New("the request was not cancelled"), err)
	}
	return nil
}

func (r *rank) locked(access func() error) error {
	return errors.Join(r.window.Lock(r.ctx, rma.Exclusive, r.peer), access(), r.window.Unlock(r.ctx, r.peer))
}

func (r *rank) cycleCommunicator() error {
	c, err := r.world.Dup(r.ctx)
	if err != nil {
		return err
	}
	return errors.Join(c.Barrier(r.ctx), c.Close())
}

func (r *rank) cycleWindow() error {
	w, err := rma.Allocate[int](r.ctx, r.world, 1)
	if err != nil {
		return err
	}
	return w.Free(r.ctx)
}
