package reduce

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

func compareWithPortable[T Number](t *testing.T) {
	compareOn(t, func(random *rand.Rand) T {
		if IsFloat[T]() {
			return T(random.NormFloat64() * 1e3)
		}
		return T(random.Uint64())
	})
}

func compareComplex[T complex64 | complex128](t *testing.T) {
	compareOn(t, func(random *rand.Rand) T { return T(complex(random.NormFloat64(), random.NormFloat64())) })
}

func compareOn[T Reducible](t *testing.T, draw func(*rand.Rand) T) {
	random := rand.New(rand.NewPCG(1, 2))
	values := func(n int) []T {
		s := make([]T, n+1)
		for i := range s {
			s[i] = draw(random)
		}
		return s[1:] // not aligned for vectors
	}
	for kind := Sum; kind < Custom; kind++ {
		op := Builtin(kind)
		if Check[T](op) != nil {
			continue
		}
		for _, n := range []int{0, 15, 16, 17, 128, 129, 1000, 1<<17 + 33} {
			a, b, want, apart := values(n), values(n), make([]T, n), make([]T, n+1)
			intoA, intoB := slices.Clone(a), slices.Clone(b)
			applyPortable(op, want, a, b)
			Apply(op, apart[:n], a, b)
			Apply(op, intoA, intoA, b)
			Apply(op, intoB, a, intoB)
			for _, got := range [][]T{apart[:n], intoA, intoB} {
				if !bytes.Equal(elem.Bytes(got), elem.Bytes(want)) || apart[n] != 0 {
					t.Fatalf("%v on %d of %T differs from the portable loop", op, n, T(0))
				}
			}
		}
	}
}

func compareSpecialValues[T float32 | float64](t *testing.T) {
	special := []T{0, T(math.Copysign(0, -1)), T(math.NaN()), T(math.Inf(1)), T(math.Inf(-1)), 1.5, -1.5, math.SmallestNonzeroFloat32}
	var a, b []T
	for _, value := range special {
		a, b = append(a, special...), append(b, slices.Repeat([]T{value}, len(special))...)
	}
	for _, op := range []Op{Builtin(Min), Builtin(Max)} {
		got, want := make([]T, len(a)), make([]T, len(a))
		Apply(op, got, a, b)
		applyPortable(op, want, a, b)
		if !bytes.Equal(elem.Bytes(got), elem.Bytes(want)) {
			t.Errorf("%v on %T gives %v; want %v", op, T(0), got, want)
		}
	}
}

func TestVectorsKeepNaNsAndSignedZerosInMinAndMax(t *testing.T) {
	compareSpecialValues[float32](t)
	compareSpecialValues[float64](t)
}

func TestVectorsGiveWhatThePortableLoopsDo(t *testing.T) {
	for _, compare := range []func(*testing.T){
		compareWithPortable[int8], compareWithPortable[uint16], compareWithPortable[int32], compareWithPortable[uint32],
		compareWithPortable[int], compareWithPortable[uint64], compareWithPortable[float32], compareWithPortable[float64],
		compareComplex[complex64], compareComplex[complex128],
	} {
		compare(t)
	}
}

// The value 0-1 is the least of a signed type's three, and the greatest of an unsigned type's.
func checkOrder[T Number](t *testing.T) {
	a, b := []T{T(0) - 1, 2, 1}, []T{1, 1, T(0) - 1}
	least, greatest := make([]T, len(a)), make([]T, len(a))
	Apply(Builtin(Min), least, a, b)
	Apply(Builtin(Max), greatest, a, b)
	for i := range a {
		if least[i] != min(a[i], b[i]) || greatest[i] != max(a[i], b[i]) {
			t.Errorf("Min and Max of %v and %v as %T give %v and %v", a[i], b[i], a[i], least[i], greatest[i])
		}
	}
}

func TestMinAndMaxFollowTheOrderOfEveryType(t *testing.T) {
	type celsius float32
	for _, check := range []func(*testing.T){
		checkOrder[int], checkOrder[int8], checkOrder[int16], checkOrder[int32], checkOrder[int64],
		checkOrder[uint], checkOrder[uint8], checkOrder[uint16], checkOrder[uint32], checkOrder[uint64], checkOrder[uintptr],
		checkOrder[celsius], checkOrder[float64],
	} {
		check(t)
	}
}

// Package rma applies operators to variables on its stack.
func TestApplyLetsNoOperandEscape(t *testing.T) {
	allocations := testing.AllocsPerRun(10, func() {
		operand := []float64{1}
		Apply(Builtin(Max), operand, operand, operand)
	})
	if allocations != 0 {
		t.Errorf("Apply takes %v allocations", allocations)
	}
}
