package win

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/private"
	"github.com/onecopy-hpc/onecopy/shm"
)

// LoadOnce gives every rank of c a read-only array of totalLen elements, of which each node has one copy. It is
// collective. The lowest rank on each node runs fill on the zeroed array, while the others sleep. So a collective call
// inside fill is an error if it is on c, or if it needs a sleeping rank. The element type and the length must be the
// same on all nodes.
//
// LoadOnce succeeds on every rank or fails on every rank, and leaves c usable. If fill returns an error or panics on
// any node, the error is a [*RankError].
func LoadOnce[T any](ctx context.Context, c *comm.Comm, totalLen int, fill func([]T) error, opts ...Option) (*Table[T], error) {
	bytes, invalid := bytesIn[T](totalLen)
	return loadTable(ctx, c, bytes, invalid, opts, func(_ context.Context, alloc Alloc[T]) error {
		data, err := alloc(totalLen)
		if err != nil {
			return err
		}
		return fill(data)
	})
}

// Load is [LoadOnce] for an array whose length only the loader knows. The loader calls alloc once, and fills the slice
// that it gets. [FromFile] returns such a loader.
func Load[T any](ctx context.Context, c *comm.Comm, load func(context.Context, Alloc[T]) error, opts ...Option) (*Table[T], error) {
	return loadTable(ctx, c, unknownLength, elem.Check[T](), opts, load)
}

const unknownLength = -1

// loadTable is the body of LoadOnce and Load. Bytes is the table's size or unknownLength, and invalid is what is wrong
// with this rank's arguments, if anything.
func loadTable[T any](ctx context.Context, c *comm.Comm, bytes int, invalid error, opts []Option, load func(context.Context, Alloc[T]) error) (_ *Table[T], err error) {
	defer func() {
		if err != nil {
			private.Of(c).Spares.Clear() // memory or descriptors may be short
			err = fmt.Errorf("loading a table: %w", err)
		}
	}()
	o, optionErr := applyOptions(forTable, opts, private.Of(c).OwnNode())
	call, err := beginCollective(ctx, c, newRequest[T](bytes, o), errors.Join(invalid, optionErr), o)
	if err != nil {
		return nil, err
	}
	defer call.comm.Close()
	if err := checkLengths[T](call.requestedBytes()); err != nil {
		return nil, err
	}
	return loadAndShare(ctx, c, call, bytes, load)
}

// checkLengths fails, on all ranks alike, unless those that know the table's size agree on it.
func checkLengths[T any](sizes []int) error {
	first := slices.IndexFunc(sizes, func(bytes int) bool { return bytes != unknownLength })
	for rank, bytes := range sizes {
		if bytes != unknownLength && bytes != sizes[first] {
			return &RankError{Rank: rank, Err: fmt.Errorf("its length is %d, but that of rank %d is %d; "+
				"for a table that differs from node to node, load it on the communicator from SplitShared",
				bytes/elem.Size[T](), first, sizes[first]/elem.Size[T]())}
		}
	}
	return nil
}

// loadAndShare runs the loader on each node's owner, and hands the table to the other ranks of that node.
func loadAndShare[T any](ctx context.Context, c *comm.Comm, call *collective, bytes int, load func(context.Context, Alloc[T]) error) (_ *Table[T], err error) {
	var table *Table[T]
	defer func() {
		_ = call.closeOffer()
		if err != nil && table != nil {
			_ = table.Close()
		}
	}()
	mine := stepReport{Bytes: bytes}
	var failure error
	loader := call.nodes[c.Rank()]
	waiting, localRanks := call.nodes.split(loader)
	if c.Rank() == loader {
		table, failure = runLoader(ctx, tableLabel, guardLoader(private.Of(c), waiting, load), localRanks, call.options)
		if failure == nil {
			mine.Bytes, mine.PageSize = table.info.Bytes, table.info.PageSize
			mine.Address, failure = call.startOffer(table.memory.segment)
		}
	}
	loads, err := call.endStep(ctx, mine, failure)
	if err != nil {
		return nil, err
	}
	loaded := make([]int, len(loads))
	for rank, report := range loads {
		loaded[rank] = report.Bytes
	}
	if err := checkLengths[T](loaded); err != nil {
		return nil, err
	}
	var shape []int
	if c.Rank() == 0 { // one of the loaders
		shape = table.info.Shape
	}
	shape, err = comm.BcastValue(ctx, call.comm, shape, 0)
	if err != nil {
		return nil, err
	}
	if c.Rank() == loader && !slices.Equal(shape, table.info.Shape) {
		failure = fmt.Errorf("its table has the shape %v, but that of rank 0 has %v", table.info.Shape, shape)
	}
	if c.Rank() != loader {
		info := tableInfo{loads[loader].Bytes, loads[loader].PageSize, len(headerOf[T](shape, call.options)), shape}
		var segment *shm.Segment
		segment, failure = shm.Fetch(ctx, loads[loader].Address.String())
		if failure == nil {
			table, failure = mapTable[T](segment, info, call.options)
		}
	}
	if failure == nil && localRanks < c.Size() {
		failure = table.holdNamedCopy(call.options)
	}
	if _, err := call.endStep(ctx, stepReport{}, failure); err != nil {
		return nil, err
	}
	return table, nil
}
