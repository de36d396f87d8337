package comm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
)

// combiner sets dst to a op b, element by element, where a comes from lower positions. Dst may be a or b.
type combiner func(dst, a, b []byte)

// byOp and byFunc are combiners as methods: unlike a closure that a function returns, they stay on the stack.
type (
	byOp[T Number] struct{ op Op }
	byFunc[T any]  func(a, b T) T
)

func (o byOp[T]) combine(dst, a, b []byte) {
	reduce.Apply(o.op, elem.Slice[T](dst), elem.Slice[T](a), elem.Slice[T](b))
}

func (f byFunc[T]) combine(dst, a, b []byte) {
	reduce.ApplyFunc(f, elem.Slice[T](dst), elem.Slice[T](a), elem.Slice[T](b))
}

// layoutFor keeps to the order of the ranks for an operator that may not commute.
func (c *Comm) layoutFor(kind reduce.Kind) *layout {
	if kind == reduce.Custom {
		return c.layout.inRankOrder()
	}
	return &c.layout
}

func checkOp[T Number](what call, op Op) error {
	err := reduce.Check[T](op)
	if kind := reduce.KindOf(op); kind == reduce.Replace || kind == reduce.NoOp {
		err = fmt.Errorf("%v is only for one-sided operations", op)
	}
	if err != nil {
		return fmt.Errorf("%v: %w", what, err)
	}
	return nil
}

// beginReduction is begin for a collective with an operator.
func beginReduction[T Number](ctx context.Context, c *Comm, what call, length, detail int, op Op) (step, error) {
	if err := checkOp[T](what, op); err != nil {
		return step{}, err
	}
	return begin[T](ctx, c, what, length, detail<<8|int(reduce.KindOf(op)))
}

// Reduce combines the ranks' send slices, element by element, into the root's recv, which has the same length
// and may be send. Elsewhere recv is ignored. The order of combining is the same from run to run.
func Reduce[T Number](ctx context.Context, c *Comm, send, recv []T, op Op, root int) error {
	if err := checkOp[T](callReduce, op); err != nil {
		return err
	}
	return reduceWith(ctx, c, send, recv, reduce.KindOf(op), byOp[T]{op}.combine, root)
}

// Allreduce is Reduce with the result on every rank, the same to the last bit.
func Allreduce[T Number](ctx context.Context, c *Comm, send, recv []T, op Op) error {
	if err := checkOp[T](callAllreduce, op); err != nil {
		return err
	}
	return allreduceWith(ctx, c, send, recv, reduce.KindOf(op), byOp[T]{op}.combine)
}

// ReduceFunc is Reduce for any element type, with a function such as [MinLoc]. The function must be associative,
// and need not commute: a always comes from lower ranks than b.
func ReduceFunc[T any](ctx context.Context, c *Comm, send, recv []T, combine func(a, b T) T, root int) error {
	if combine == nil {
		return fmt.Errorf("%v: %w", callReduce, errNilFunc)
	}
	return reduceWith(ctx, c, send, recv, reduce.Custom, byFunc[T](combine).combine, root)
}

// AllreduceFunc is ReduceFunc with the result on every rank.
func AllreduceFunc[T any](ctx context.Context, c *Comm, send, recv []T, combine func(a, b T) T) error {
	if combine == nil {
		return fmt.Errorf("%v: %w", callAllreduce, errNilFunc)
	}
	return allreduceWith(ctx, c, send, recv, reduce.Custom, byFunc[T](combine).combine)
}

var errNilFunc = errors.New("the function that combines elements is nil")

// expectResult spoils the step unless recv can take the result of combining send, element by element.
func (s *step) expectResult(send, recv []byte) {
	s.expectLength("recv", len(recv)/s.elem, len(send)/s.elem)
	s.expectWritable(recv)
	if overlap(send, recv) && elem.Address(send) != elem.Address(recv) {
		s.spoil("send and recv overlap on rank %d, and must be the same slice or lie apart", s.comm.Rank())
	}
}

func reduceWith[T any](ctx context.Context, c *Comm, send, recv []T, kind reduce.Kind, combine combiner, root int) error {
	if err := c.checkRoot(callReduce, root); err != nil {
		return err
	}
	s, err := begin[T](ctx, c, callReduce, len(send), root<<8|int(kind))
	if err != nil {
		return err
	}
	c.remember(root)
	var result []byte
	if c.Rank() == root {
		result = elem.Bytes(recv)
		s.expectResult(elem.Bytes(send), result)
	}
	l := c.layoutFor(kind)
	for data := elem.Bytes(send); s.hasSegment(); s.segment++ {
		segment := s.cut(len(data), s.segmentSize(1))
		var into []byte
		if result != nil {
			into = s.part(result, segment)
		}
		s.reduce(l, l.all(), l.position(root), s.part(data, segment), into, combine)
	}
	return s.end()
}

func allreduceWith[T any](ctx context.Context, c *Comm, send, recv []T, kind reduce.Kind, combine combiner) error {
	s, err := begin[T](ctx, c, callAllreduce, len(send), int(kind))
	if err != nil {
		return err
	}
	s.expectResult(elem.Bytes(send), elem.Bytes(recv))
	s.allreduce(c.layoutFor(kind), elem.Bytes(send), elem.Bytes(recv), combine)
	return s.end()
}

// reduce combines one segment up a tree. Result is where this rank may work, and where the root's ends up; nil takes scratch.
func (s *step) reduce(l *layout, whole span, root int, send, result []byte, combine combiner) {
	var room [maxDepth]edge
	t := l.tree(whole, root, room[:0])
	sum := send
	if len(t.children) > 0 {
		both := s.workingMemory(2*len(send) - min(len(result), len(send)))
		incoming := both[:len(send)]
		if result == nil {
			result = both[len(send):]
		}
		for _, child := range slices.Backward(t.children) {
			if s.recv(incoming, child.rank); s.sound() {
				inOrder(combine, result, sum, incoming, l.self < child.below.lo)
				sum = result
			}
		}
	} else if l.self == root && s.sound() {
		copy(result, send)
	}
	s.send(sum, t.parent.rank)
}

func inOrder(combine combiner, dst, mine, theirs []byte, mineFirst bool) {
	if mineFirst {
		combine(dst, mine, theirs)
	} else {
		combine(dst, theirs, mine)
	}
}
