package elem

import (
	"errors"
	"strings"
	"testing"
)

type point struct {
	X, Y float32
	Tags [2]uint16
}

func TestCheckAcceptsPlainData(t *testing.T) {
	if err := errors.Join(Check[byte](), Check[complex128](), Check[bool](), Check[[3]point]()); err != nil {
		t.Fatal(err)
	}
}

func TestCheckNamesTheOffendingField(t *testing.T) {
	type record struct{ Inner [2]struct{ Name string } }
	for want, err := range map[string]error{
		"Inner.Name (string)": Check[record](), "(*int)": Check[*int](), "([]uint8)": Check[[]byte](),
		"(error)": Check[error](), "size is zero": Check[struct{}](),
	} {
		if _, ok := errors.AsType[*TypeError](err); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want a TypeError with %q", err, want)
		}
	}
}

func TestViewsShareMemory(t *testing.T) {
	points := make([]point, 3)
	view := Slice[point](Bytes(points))
	view[2].Y = 7
	if len(view) != 3 || cap(view) != 3 || points[2].Y != 7 {
		t.Fatalf("view %v of %v", view, points)
	}
}

func TestSliceRefusesMisalignedMemory(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("Slice did not panic")
		}
	}()
	Slice[uint64](Bytes(make([]uint64, 2))[1:])
}

func TestTypesThatShareACacheSlotAreToldApart(t *testing.T) {
	other := lookUp((*int8)(nil))
	for i := range recent {
		recent[i].Store(other)
	}
	if Check[string]() == nil {
		t.Error("string was accepted with the cached result of int8")
	}
}

func TestAnUninitializedSliceIsAlignedAndItsOwn(t *testing.T) {
	for _, n := range []int{0, 1, 15, 16, 17, 100000} {
		a, b := MakeUninitialized[complex128](n), MakeUninitialized[complex128](n)
		if len(a) != n || cap(a) != n || Address(Bytes(a))%8 != 0 || Overlap(Bytes(a), Bytes(b)) {
			t.Errorf("for %d elements: length %d and capacity %d, at %p and %p", n, len(a), cap(a), a, b)
		}
	}
}
