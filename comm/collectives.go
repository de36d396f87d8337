package comm

import (
	"context"
	"fmt"

	"github.com/onecopy-hpc/onecopy/internal/coll"
	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// checkCaller returns an error if the caller may not take part in a collective now.
func (c *Comm) checkCaller() error {
	if c.closed.Load() || c.job.world.closed.Load() {
		return ErrClosed
	}
	return c.group.CheckNotInLoader()
}

// checkCollective returns the datatype for a collective on elements of type T, or the reason why the collective may not begin.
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
	return c.collectives.Barrier(ctx)
}

// Bcast copies the root's buf to every other rank's, which has the same length. It crosses the network once per node.
func Bcast[T any](ctx context.Context, c *Comm, buf []T, root int) error {
	datatype, err := checkCollective[T](c, coll.Bcast)
	if err != nil {
		return err
	}
	return c.collectives.Bcast(ctx, datatype, elem.Bytes(buf), root)
}

// Gather gives the root all of the ranks' send slices, which have one length, one after the other in recv.
// Elsewhere recv is ignored. The root's send may be its own part of recv.
func Gather[T any](ctx context.Context, c *Comm, send, recv []T, root int) error {
	datatype, err := checkCollective[T](c, coll.Gather)
	if err != nil {
		return err
	}
	return c.collectives.Gather(ctx, datatype, elem.Bytes(send), elem.Bytes(recv), root)
}

// Gatherv is Gather for parts of different lengths: rank i sends counts[i] elements. Only the root's counts are read.
func Gatherv[T any](ctx context.Context, c *Comm, send, recv []T, counts []int, root int) error {
	datatype, err := checkCollective[T](c, coll.Gatherv)
	if err != nil {
		return err
	}
	return c.collectives.Gatherv(ctx, datatype, elem.Bytes(send), elem.Bytes(recv), counts, root)
}

// Scatter cuts the root's send into equal parts, and gives each rank its part in recv.
// Elsewhere send is ignored. The root's recv may be its own part of send.
func Scatter[T any](ctx context.Context, c *Comm, send, recv []T, root int) error {
	datatype, err := checkCollective[T](c, coll.Scatter)
	if err != nil {
		return err
	}
	return c.collectives.Scatter(ctx, datatype, elem.Bytes(send), elem.Bytes(recv), root)
}

// Scatterv is Scatter for parts of different lengths: rank i receives counts[i] elements. Only the root's counts are read.
func Scatterv[T any](ctx context.Context, c *Comm, send, recv []T, counts []int, root int) error {
	datatype, err := checkCollective[T](c, coll.Scatterv)
	if err != nil {
		return err
	}
	return c.collectives.Scatterv(ctx, datatype, elem.Bytes(send), elem.Bytes(recv), counts, root)
}

// Allgather gives every rank all of the ranks' send slices, which have one length, one after the other in recv.
// Send may be the caller's own part of recv.
func Allgather[T any](ctx context.Context, c *Comm, send, recv []T) error {
	datatype, err := checkCollective[T](c, coll.Allgather)
	if err != nil {
		return err
	}
	return c.collectives.Allgather(ctx, datatype, elem.Bytes(send), elem.Bytes(recv))
}

// Allgatherv is Allgather for parts of different lengths: rank i sends counts[i] elements. All ranks give the same counts.
func Allgatherv[T any](ctx context.Context, c *Comm, send, recv []T, counts []int) error {
	datatype, err := checkCollective[T](c, coll.Allgatherv)
	if err != nil {
		return err
	}
	return c.collectives.Allgatherv(ctx, datatype, elem.Bytes(send), elem.Bytes(recv), counts)
}

// Alltoall cuts send into equal parts, and gives part j of rank i to rank j, as part i of its recv.
// Recv has the same length, and may be send.
func Alltoall[T any](ctx context.Context, c *Comm, send, recv []T) error {
	datatype, err := checkCollective[T](c, coll.Alltoall)
	if err != nil {
		return err
	}
	return c.collectives.Alltoall(ctx, datatype, elem.Bytes(send), elem.Bytes(recv))
}

// Alltoallv is Alltoall for parts of different lengths: the caller sends sendCounts[i] elements to rank i,
// and receives recvCounts[i] from it. Recv may overlap send, which costs a copy of send if the two counts differ.
func Alltoallv[T any](ctx context.Context, c *Comm, send, recv []T, sendCounts, recvCounts []int) error {
	datatype, err := checkCollective[T](c, coll.Alltoallv)
	if err != nil {
		return err
	}
	return c.collectives.Alltoallv(ctx, datatype, elem.Bytes(send), elem.Bytes(recv), sendCounts, recvCounts)
}
