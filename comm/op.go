package comm

import (
	"cmp"

	"github.com/onecopy-hpc/onecopy/internal/reduce"
)

// Number is an integer or floating-point type.
type Number = reduce.Number

// Reducible is an element type of a reduction: a Number, or a complex type.
type Reducible = reduce.Reducible

// Op is the operator of a reduction.
type Op = reduce.Op

// MPI's operators. The logical and bitwise ones are for integers; the logical ones give 0 or 1.
// Min and Max give NaN if any value is NaN. Complex numbers have only Sum and Prod.
var (
	Sum        = reduce.Builtin(reduce.Sum)
	Prod       = reduce.Builtin(reduce.Prod)
	Min        = reduce.Builtin(reduce.Min)
	Max        = reduce.Builtin(reduce.Max)
	LogicalAnd = reduce.Builtin(reduce.LogicalAnd)
	LogicalOr  = reduce.Builtin(reduce.LogicalOr)
	LogicalXor = reduce.Builtin(reduce.LogicalXor)
	BitAnd     = reduce.Builtin(reduce.BitAnd)
	BitOr      = reduce.Builtin(reduce.BitOr)
	BitXor     = reduce.Builtin(reduce.BitXor)
)

// Two more, for package rma alone.
var (
	Replace = reduce.Builtin(reduce.Replace) // the new value takes the place of the old
	NoOp    = reduce.Builtin(reduce.NoOp)    // the old value stays, which makes a fetch an atomic read
)

// NewOp returns an operator for elements of type T. The function must be associative, and need not commute:
// a always comes from lower ranks than b.
func NewOp[T Reducible](combine func(a, b T) T) Op { return reduce.New(combine) }

// ValueIndex is a value and where it was found, for [MinLoc] and [MaxLoc].
type ValueIndex[T Number] struct {
	Value T
	Index int
}

// MinLoc is a function for [ReduceFunc] and [AllreduceFunc] that finds the least value, and its lowest index.
// As with Min, a NaN wins.
func MinLoc[T Number](a, b ValueIndex[T]) ValueIndex[T] { return locate(min(a.Value, b.Value), a, b) }

// MaxLoc is MinLoc for the greatest value.
func MaxLoc[T Number](a, b ValueIndex[T]) ValueIndex[T] { return locate(max(a.Value, b.Value), a, b) }

// locate returns the one that holds a value, or if both do, the one with the lower index.
func locate[T Number](value T, a, b ValueIndex[T]) ValueIndex[T] {
	if b.Index < a.Index {
		a, b = b, a
	}
	if cmp.Compare(a.Value, value) == 0 { // unlike ==, true for two NaNs
		return a
	}
	return b
}
