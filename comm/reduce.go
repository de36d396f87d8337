package comm

import (
	"context"
	"errors"
	"fmt"

	"github.com/onecopy-hpc/onecopy/internal/coll"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
)

// byOp and byFunc provide a coll.Combiner as a method. A method value stays on the stack, where a returned closure would be allocated.
type (
	byOp[T Reducible] struct{ op Op }
	byFunc[T any]     func(a, b T) T
)

func (o byOp[T]) combine(dst, a, b []byte) {
	reduce.Apply(o.op, elem.Slice[T](dst), elem.Slice[T](a), elem.Slice[T](b))
}

func (f byFunc[T]) combine(dst, a, b []byte) {
	reduce.ApplyFunc(f, elem.Slice[T](dst), elem.Slice[T](a), elem.Slice[T](b))
}

// checkReduction is checkCollective for a collective with an operator.
func checkReduction[T Reducible](c *Comm, what coll.Call, op Op) (elem.Datatype, error) {
	err := reduce.Check[T](op)
	if kind := reduce.KindOf(op); kind == reduce.Replace || kind == reduce.NoOp {
		err = fmt.Errorf("%v is only for one-sided operations", op)
	}
	if err != nil {
		return 0, fmt.Errorf("%v: %w", what, err)
	}
	return checkCollective[T](c, what)
}

// Reduce combines the ranks' send slices, element by element, into the root's recv, which has the same length
// and may be send. Elsewhere recv is ignored. The order of combining is the same from run to run.
func Reduce[T Reducible](ctx context.Context, c *Comm, send, recv []T, op Op, root int) error {
	datatype, err := checkReduction[T](c, coll.Reduce, op)
	if err != nil {
		return err
	}
	return c.collectives.Reduce(ctx, datatype, elem.Bytes(send), elem.Bytes(recv), reduce.KindOf(op), byOp[T]{op}.combine, root)
}

// Allreduce is Reduce with the result on every rank, the same to the last bit.
func Allreduce[T Reducible](ctx context.Context, c *Comm, send, recv []T, op Op) error {
	datatype, err := checkReduction[T](c, coll.Allreduce, op)
	if err != nil {
		return err
	}
	return c.collectives.Allreduce(ctx, datatype, elem.Bytes(send), elem.Bytes(recv), reduce.KindOf(op), byOp[T]{op}.combine)
}

// ReduceFunc is Reduce for any element type, with a function such as [MinLoc]. The function must be associative,
// and need not commute: a always comes from lower ranks than b.
func ReduceFunc[T any](ctx context.Context, c *Comm, send, recv []T, combine func(a, b T) T, root int) error {
	if combine == nil {
		return fmt.Errorf("%v: %w", coll.Reduce, errNilFunc)
	}
	datatype, err := checkCollective[T](c, coll.Reduce)
	if err != nil {
		return err
	}
	return c.collectives.Reduce(ctx, datatype, elem.Bytes(send), elem.Bytes(recv), reduce.Custom, byFunc[T](combine).combine, root)
}

// AllreduceFunc is ReduceFunc with the result on every rank.
func AllreduceFunc[T any](ctx context.Context, c *Comm, send, recv []T, combine func(a, b T) T) error {
	if combine == nil {
		return fmt.Errorf("%v: %w", coll.Allreduce, errNilFunc)
	}
	datatype, err := checkCollective[T](c, coll.Allreduce)
	if err != nil {
		return err
	}
	return c.collectives.Allreduce(ctx, datatype, elem.Bytes(send), elem.Bytes(recv), reduce.Custom, byFunc[T](combine).combine)
}

var errNilFunc = errors.New("the function that combines elements is nil")

// Scan gives each rank, in recv, the combination of the send slices of ranks 0 up to and including itself.
// Recv has the same length, and may be send.
func Scan[T Reducible](ctx context.Context, c *Comm, send, recv []T, op Op) error {
	datatype, err := checkReduction[T](c, coll.Scan, op)
	if err != nil {
		return err
	}
	return c.collectives.Scan(ctx, datatype, elem.Bytes(send), elem.Bytes(recv), reduce.KindOf(op), byOp[T]{op}.combine)
}

// Exscan is Scan without the rank's own send. On rank 0 recv is ignored, and stays as it is.
func Exscan[T Reducible](ctx context.Context, c *Comm, send, recv []T, op Op) error {
	datatype, err := checkReduction[T](c, coll.Exscan, op)
	if err != nil {
		return err
	}
	return c.collectives.Exscan(ctx, datatype, elem.Bytes(send), elem.Bytes(recv), reduce.KindOf(op), byOp[T]{op}.combine)
}

// ReduceScatter combines the ranks' send slices as Reduce does, cuts the result into equal parts,
// and gives each rank its part in recv, which may lie anywhere in send. If recv starts in the middle of a part,
// the caller's own part of send may be overwritten too.
func ReduceScatter[T Reducible](ctx context.Context, c *Comm, send, recv []T, op Op) error {
	datatype, err := checkReduction[T](c, coll.ReduceScatter, op)
	if err != nil {
		return err
	}
	return c.collectives.ReduceScatter(ctx, datatype, elem.Bytes(send), elem.Bytes(recv), reduce.KindOf(op), byOp[T]{op}.combine)
}

// ReduceScatterv is ReduceScatter for parts of different lengths: rank i receives counts[i] elements.
// All ranks give the same counts.
func ReduceScatterv[T Reducible](ctx context.Context, c *Comm, send, recv []T, counts []int, op Op) error {
	datatype, err := checkReduction[T](c, coll.ReduceScatterv, op)
	if err != nil {
		return err
	}
	return c.collectives.ReduceScatterv(ctx, datatype, elem.Bytes(send), elem.Bytes(recv), counts, reduce.KindOf(op), byOp[T]{op}.combine)
}
