package elem

import "testing"

func datatype[T any](t *testing.T) Datatype {
	d, err := DatatypeOf[T]()
	if err != nil || !d.Valid() || d.Size() != Size[T]() {
		t.Fatalf("got %v of %d bytes, and %v", d, d.Size(), err)
	}
	return d
}

func TestDatatypesAreEqualIfTheirLayoutsAre(t *testing.T) {
	type celsius float64
	type intThenFloat struct {
		Index int32
		Value float32
	}
	type renamed struct {
		A [1]int32
		B struct{ C float32 }
	}
	type floatThenInt struct {
		Value float32
		Index int32
	}
	type padded struct {
		Flag  uint8
		Count uint32
	}
	type paddedByHand struct {
		Flag  uint8
		_     [3]int8
		Count uint32
	}
	type filled struct {
		Flags [4]uint8
		Count uint32
	}
	classes := [][]Datatype{
		{datatype[float64](t), datatype[celsius](t), datatype[[1]float64](t), datatype[struct{ X celsius }](t)},
		{datatype[int](t), datatype[int64](t)},
		{datatype[uint](t), datatype[uint64](t), datatype[uintptr](t)},
		{datatype[complex64](t), datatype[[2]float32](t), datatype[struct{ X, Y float32 }](t)},
		{datatype[[2]int32](t)},
		{datatype[[8]byte](t), datatype[[2][4]byte](t)},
		{datatype[[8]bool](t)},
		{datatype[intThenFloat](t), datatype[renamed](t)},
		{datatype[floatThenInt](t)},
		{datatype[padded](t), datatype[paddedByHand](t)},
		{datatype[filled](t)},
		{datatype[[2]intThenFloat](t), datatype[struct{ A, B renamed }](t)},
		{datatype[[2]floatThenInt](t)},
	}
	classOf := map[Datatype]int{}
	for class, members := range classes {
		if other, taken := classOf[members[0]]; taken {
			t.Errorf("classes %d and %d are both %v", other, class, members[0])
		}
		classOf[members[0]] = class
		for i, member := range members {
			if member != members[0] {
				t.Errorf("in class %d, member %d is %v, and the first %v", class, i, member, members[0])
			}
		}
	}
}

func TestDatatypesHaveNames(t *testing.T) {
	for want, d := range map[string]Datatype{
		"int64": datatype[int](t), "[3]float32": datatype[struct{ X, Y, Z float32 }](t), "8 untyped bytes": 8,
	} {
		if d.String() != want {
			t.Errorf("got %q; want %q", d, want)
		}
	}
}
