package comm

import (
	"context"
	"fmt"

	"github.com/onecopy-hpc/onecopy/internal/coll"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/transport"
)

// collectives is the part of a Comm that runs them. The field keeps coll's methods out of this package's API.
type collectives struct{ sequence coll.Sequence }

func (c *Comm) initCollectives() {
	c.sequence.Init(c.group, laneCollectives, func(rank int) int { return c.job.endpoint.Node(c.group.Peer(rank)) })
}

func (c *Comm) nodeOf(rank int) int { return c.sequence.Node(rank) }

func (c *Comm) barrierOn(ctx context.Context, channel *transport.Channel) error {
	return c.sequence.BarrierOn(ctx, channel)
}

// pauseCollectives keeps collectives from starting until resumeCollectives.
func (c *Comm) pauseCollectives() error {
	if err := c.checkCaller(); err != nil {
		return err
	}
	return c.sequence.Pause()
}

func (c *Comm) resumeCollectives() { c.sequence.Resume() }

// checkCaller returns why the caller may take part in nothing collective, if so.
func (c *Comm) checkCaller() error {
	if c.closed.Load() || c.job.world.closed.Load() {
		return ErrClosed
	}
	return c.checkNotInLoader()
}

// checkCollective returns the datatype for a collective on elements of type T, if that may begin.
func checkCollective[T any](c *Comm, what coll.Call) (elem.Datatype, error) {
	if err := c.checkCaller(); err != nil {
		return 0, fmt.Errorf("%v: %w", what, err)
	}
	return elem.DatatypeOf[T]()
}

// Barrier returns once every rank has called it.
func (c *Comm) Barrier(ctx context.Context) error {
	if err := c.checkCaller(); err != nil {
		return fmt.Errorf("%v: %w", coll.Barrier, err)
	}
	return c.sequence.Barrier(ctx)
}

// Bcast copies the root's buf to every other rank's, which has the same length. It crosses the network once per node.
func Bcast[T any](ctx context.Context, c *Comm, buf []T, root int) error {
	datatype, err := checkCollective[T](c, coll.Bcast)
	if err != nil {
		return err
	}
	return c.sequence.Bcast(ctx, datatype, elem.Bytes(buf), root)
}

// Gather gives the root all of the ranks' send slices, which have one length, one after the other in recv.
// Elsewhere recv is ignored. The root's send may be its own part of recv.
func Gather[T any](ctx context.Context, c *Comm, send, recv []T, root int) error {
	datatype, err := checkCollective[T](c, coll.Gather)
	if err != nil {
		return err
	}
	return c.sequence.Gather(ctx, datatype, elem.Bytes(send), elem.Bytes(recv), root)
}

// Gatherv is Gather for parts of different lengths: rank i sends counts[i] elements. Only the root's counts are read.
func Gatherv[T any](ctx context.Context, c *Comm, send, recv []T, counts []int, root int) error {
	datatype, err := checkCollective[T](c, coll.Gatherv)
	if err != nil {
		return err
	}
	return c.sequence.Gatherv(ctx, datatype, elem.Bytes(send), elem.Bytes(recv), counts, root)
}

// Scatter cuts the root's send into equal parts, and gives each rank its part in recv.
// Elsewhere send is ignored. The root's recv may be its own part of send.
func Scatter[T any](ctx context.Context, c *Comm, send, recv []T, root int) error {
	datatype, err := checkCollective[T](c, coll.Scatter)
	if err != nil {
		return err
	}
	return c.sequence.Scatter(ctx, datatype, elem.Bytes(send), elem.Bytes(recv), root)
}

// Scatterv is Scatter for parts of different lengths: rank i receives counts[i] elements. Only the root's counts are read.
func Scatterv[T any](ctx context.Context, c *Comm, send, recv []T, counts []int, root int) error {
	datatype, err := checkCollective[T](c, coll.Scatterv)
	if err != nil {
		return err
	}
	return c.sequence.Scatterv(ctx, datatype, elem.Bytes(send), elem.Bytes(recv), counts, root)
}

// Allgather gives every rank all of the ranks' send slices, which have one length, one after the other in recv.
// Send may be the caller's own part of recv.
func Allgather[T any](ctx context.Context, c *Comm, send, recv []T) error {
	datatype, err := checkCollective[T](c, coll.Allgather)
	if err != nil {
		return err
	}
	return c.sequence.Allgather(ctx, datatype, elem.Bytes(send), elem.Bytes(recv))
}

// Allgatherv is Allgather for parts of different lengths: rank i sends counts[i] elements. All ranks give the same counts.
func Allgatherv[T any](ctx context.Context, c *Comm, send, recv []T, counts []int) error {
	datatype, err := checkCollective[T](c, coll.Allgatherv)
	if err != nil {
		return err
	}
	return c.sequence.Allgatherv(ctx, datatype, elem.Bytes(send), elem.Bytes(recv), counts)
}

// Alltoall cuts send into equal parts, and gives part j of rank i to rank j, as part i of its recv.
// Recv has the same length, and may be send.
func Alltoall[T any](ctx context.Context, c *Comm, send, recv []T) error {
	datatype, err := checkCollective[T](c, coll.Alltoall)
	if err != nil {
		return err
	}
	return c.sequence.Alltoall(ctx, datatype, elem.Bytes(send), elem.Bytes(recv))
}

// Alltoallv is Alltoall for parts of different lengths: the caller sends sendCounts[i] elements to rank i,
// and receives recvCounts[i] from it. Recv may overlap send, which costs a copy of send if the two counts differ.
func Alltoallv[T any](ctx context.Context, c *Comm, send, recv []T, sendCounts, recvCounts []int) error {
	datatype, err := checkCollective[T](c, coll.Alltoallv)
	if err != nil {
		return err
	}
	return c.sequence.Alltoallv(ctx, datatype, elem.Bytes(send), elem.Bytes(recv), sendCounts, recvCounts)
}
