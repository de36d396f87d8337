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
	random := rand.New(rand.NewPCG(1, 2))
	values := func(n int) []T {
		s := make([]T, n+1)
		for i := range s {
			s[i] = T(random.Uint64())
			if IsFloat[T]() {
				s[i] = T(random.NormFloat64() * 1e3)
			}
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
	} {
		compare(t)
	}
}
