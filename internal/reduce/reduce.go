// Package reduce holds the operators of reductions and accumulations, and the loops that apply them.
package reduce

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// Number is an integer or floating-point type.
type Number interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr | ~float32 | ~float64
}

// Reducible is a type that some of the operators apply to.
type Reducible interface {
	Number | ~complex64 | ~complex128
}

// Kind identifies an operator. Its values are sent between ranks.
type Kind uint8

// The operators.
const (
	Sum Kind = iota + 1
	Prod
	Min
	Max
	LogicalAnd
	LogicalOr
	LogicalXor
	BitAnd
	BitOr
	BitXor
	Replace
	NoOp
	Custom
)

var names = [...]string{
	"the zero Op", "Sum", "Prod", "Min", "Max", "LogicalAnd", "LogicalOr", "LogicalXor", "BitAnd", "BitOr", "BitXor",
	"Replace", "NoOp", "a user-defined operator",
}

// Op is a reduction operator, like MPI_Op.
type Op struct {
	kind   Kind
	custom *custom // behind a pointer, so that operators can be compared
}

// custom holds a func(a, b T) T, for the one T that the operator was made for.
type custom struct{ combine any }

// Builtin returns a predefined operator.
func Builtin(kind Kind) Op { return Op{kind: kind} }

// New returns a user-defined operator, which applies only to T.
func New[T Reducible](combine func(a, b T) T) Op { return Op{Custom, &custom{combine}} }

// KindOf returns an operator's kind. It is not a method, because package comm exports Op.
func KindOf(op Op) Kind { return op.kind }

func (op Op) String() string { return names[op.kind] }

// IsFloat reports whether T is a floating-point or complex type.
func IsFloat[T Reducible]() bool { return T(1)/2 != 0 }

// IsComplex reports whether T is a complex type, which unlike a float is aligned to half its size. The compiler works that out.
func IsComplex[T Reducible]() bool { return IsFloat[T]() && elem.Align[T]() < elem.Size[T]() }

func numberKind[T Reducible]() reflect.Kind { return reflect.TypeFor[T]().Kind() }

// Check returns an error if the operator does not apply to T.
func Check[T Reducible](op Op) error {
	switch {
	case op.kind == 0 || op.kind > Custom:
		return errors.New("the operator is not set: use Sum, Min or another of them")
	case op.kind == Custom:
		if combine, ok := op.custom.combine.(func(a, b T) T); !ok || combine == nil {
			return fmt.Errorf("the operator is a %T, and must be a %T that is not nil", op.custom.combine, combine)
		}
	case op.kind >= LogicalAnd && op.kind <= BitXor && IsFloat[T]():
		return fmt.Errorf("%v is for integers, not for %T", op, T(0))
	case (op.kind == Min || op.kind == Max) && IsComplex[T]():
		return fmt.Errorf("%v needs an order, and the numbers of %T have none: use Sum or Prod", op, T(0))
	}
	return nil
}

// vectorStep is the number of bytes that a vector kernel handles in one iteration.
const vectorStep = 128

// Apply sets dst[i] to a[i] op b[i], with vector instructions where it can. The operator must have passed Check, and
// dst may be a or b.
func Apply[T Reducible](op Op, dst, a, b []T) {
	if len(dst)*elem.Size[T]() >= vectorStep {
		done := applyVectors(op.kind, dst, a[:len(dst)], b[:len(dst)])
		if done == len(dst) {
			return
		}
		dst, a, b = dst[done:], a[done:], b[done:]
	}
	applyPortable(op, dst, a, b)
}

func applyPortable[T Reducible](op Op, dst, a, b []T) {
	a, b = a[:len(dst)], b[:len(dst)]
	switch op.kind {
	case Sum:
		for i := range dst {
			dst[i] = a[i] + b[i]
		}
	case Prod:
		for i := range dst {
			dst[i] = a[i] * b[i]
		}
	case Min, Max:
		applyOrdered(op.kind, dst, a, b)
	case LogicalAnd, LogicalOr, LogicalXor:
		applyLogical(op.kind, dst, a, b)
	case BitAnd, BitOr, BitXor:
		applyBitwise(op.kind, elem.Bytes(dst), elem.Bytes(a), elem.Bytes(b))
	case Replace:
		copy(dst, b)
	case NoOp:
		copy(dst, a)
	case Custom:
		combine, _ := op.custom.combine.(func(a, b T) T)
		ApplyFunc(combine, dst, a, b)
	}
}

// ApplyFunc is Apply for any function and type.
func ApplyFunc[T any](combine func(a, b T) T, dst, a, b []T) {
	a, b = a[:len(dst)], b[:len(dst)]
	for i := range dst {
		dst[i] = combine(a[i], b[i])
	}
}

func applyLogical[T Reducible](kind Kind, dst, a, b []T) {
	for i := range dst {
		x, y := a[i] != 0, b[i] != 0
		dst[i] = 0
		if kind == LogicalAnd && x && y || kind == LogicalOr && (x || y) || kind == LogicalXor && x != y {
			dst[i] = 1
		}
	}
}

func applyBitwise(kind Kind, dst, a, b []byte) {
	for i := range dst {
		switch kind {
		case BitAnd:
			dst[i] = a[i] & b[i]
		case BitOr:
			dst[i] = a[i] | b[i]
		default:
			dst[i] = a[i] ^ b[i]
		}
	}
}
