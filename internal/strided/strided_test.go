package strided_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/strided"
	"github.com/onecopy-hpc/onecopy/internal/strided/stridedtest"
)

// sample is a subarray of random bytes, with the offset in its array of each byte of its packed form.
type sample struct {
	part    strided.Subarray
	layout  strided.Layout
	array   []byte
	offsets []int
}

func newSample(t *testing.T, random *rand.Rand, size []int, elemSize int) sample {
	t.Helper()
	s := sample{part: stridedtest.Around(random, size)}
	length := stridedtest.Product(s.part.Shape)
	if err := s.layout.InitWithin(&s.part, length, elemSize); err != nil {
		t.Fatal(err)
	}
	s.array = make([]byte, length*elemSize)
	_, _ = rand.NewChaCha8([32]byte{byte(random.Uint32())}).Read(s.array)
	for _, index := range stridedtest.Indices(s.part) {
		for b := range elemSize {
			s.offsets = append(s.offsets, index*elemSize+b)
		}
	}
	return s
}

func randomSize(random *rand.Rand) []int {
	size := make([]int, 1+random.IntN(7))
	for d := range size {
		size[d] = 1 + random.IntN(max(2, 12/len(size)))
	}
	if random.IntN(30) == 0 {
		size[random.IntN(len(size))] = 0
	}
	return size
}

func TestPackAndUnpackAgreeWithANaiveLoop(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		elemSize := 1 + random.IntN(1+random.IntN(20))
		s := newSample(t, random, randomSize(random), elemSize)
		n := len(s.offsets)
		contiguous := n == 0 || s.offsets[n-1]-s.offsets[0] == n-1
		if s.layout.Size() != n || s.layout.IsContiguous() != contiguous {
			t.Fatalf("%v of %d bytes each: size %d, contiguous %v", s.part, elemSize, s.layout.Size(), s.layout.IsContiguous())
		}
		from := random.IntN(n + 1)
		packed := make([]byte, random.IntN(n-from+1))
		s.layout.Pack(packed, s.array, from)
		want := slices.Clone(s.array)
		for i, offset := range s.offsets[from:][:len(packed)] {
			if packed[i] != s.array[offset] {
				t.Fatalf("%v of %d bytes each: Pack from %d is wrong at %d", s.part, elemSize, from, i)
			}
			packed[i]++
			want[offset]++
		}
		s.layout.Unpack(s.array, packed, from)
		if !bytes.Equal(s.array, want) {
			t.Fatalf("%v of %d bytes each: Unpack of %d bytes from %d is wrong", s.part, elemSize, len(packed), from)
		}
	}
}

func TestCopyAgreesWithANaiveLoop(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 300 {
		size, elemSize := randomSize(random), 1+random.IntN(1+random.IntN(80))
		src := newSample(t, random, size, elemSize)
		if random.IntN(2) == 0 {
			size = slices.Clone(size)
			slices.Reverse(size)
		}
		dst := newSample(t, random, size, elemSize)
		want := slices.Clone(dst.array)
		for i, offset := range dst.offsets {
			want[offset] = src.array[src.offsets[i]]
		}
		strided.Copy(dst.array, &dst.layout, src.array, &src.layout)
		if !bytes.Equal(dst.array, want) {
			t.Fatalf("the copy from %v to %v of %d bytes each is wrong", src.part, dst.part, elemSize)
		}
	}
}

func TestBadSubarraysAreRefused(t *testing.T) {
	const huge = math.MaxInt
	for _, c := range []struct {
		shape, start, size []int
		want               string
	}{
		{nil, nil, nil, "no dimensions"},
		{[]int{3, 4}, nil, []int{1, 1}, "have 2, 0 and 2"},
		{[]int{3, 4}, []int{0, 0}, []int{1}, "have 2, 2 and 1"},
		{[]int{-3, -4}, []int{0, 0}, []int{0, 0}, "dimension 1 has Shape -4"},
		{[]int{3, 4}, []int{0, -1}, []int{1, 1}, "Start -1"},
		{[]int{3, 4}, []int{0, 1}, []int{1, -1}, "Size -1"},
		{[]int{3, 4}, []int{0, 2}, []int{0, 3}, "in dimension 1, Start 2 and Size 3 reach past Shape 4"},
		{[]int{3, 4}, []int{huge, 0}, []int{huge, 1}, "reach past Shape 3"},
		{[]int{1<<62 + 3, 4}, []int{0, 0}, []int{1, 1}, "more bytes than an int can count"},
		{[]int{1 << 60}, []int{0}, []int{1}, "more bytes than an int can count"},
		{[]int{3, 5}, []int{0, 0}, []int{1, 1}, "Shape [3 5] has 15 elements, but the slice has 12"},
		{[]int{2, 5}, []int{0, 0}, []int{0, 0}, "Shape [2 5] has 10 elements, but the slice has 12"},
	} {
		part := strided.Subarray{Shape: c.shape, Start: c.start, Size: c.size}
		err := new(strided.Layout).InitWithin(&part, 12, 8)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%v: got %v, want %q", part, err, c.want)
		}
	}
}

func TestCopyWithinOneArrayReadsBeforeItWrites(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for round := range 300 {
		size := []int{1 + random.IntN(50), 1 + random.IntN(1+round%50)}
		src, dst := newSample(t, random, size, 8), newSample(t, random, []int{size[1], size[0]}, 8)
		// The subarrays start near each other. If their gaps differ, some bytes move up and others down.
		srcAt, dstAt := random.IntN(500), random.IntN(500)
		if round%50 < 25 {
			dst = src // with the same gaps, each may lie in those of the other
		}
		array := slices.Concat(src.array, dst.array, make([]byte, 500))
		want := slices.Clone(array)
		for i, offset := range dst.offsets {
			want[dstAt+offset] = array[srcAt+src.offsets[i]]
		}
		strided.Copy(array[dstAt:], &dst.layout, array[srcAt:], &src.layout)
		if !bytes.Equal(array, want) {
			t.Fatalf("the copy from %v at %d to %v at %d is wrong", src.part, srcAt, dst.part, dstAt)
		}
	}
}

// A layout from another process never leads outside its array, and one from Append is decoded to the same runs.
func FuzzDecode(f *testing.F) {
	const arrayBytes = 1 << 12
	random := rand.New(rand.NewPCG(7, 8))
	for range 30 {
		layout, _ := strided.Describe(stridedtest.Around(random, randomSize(random)), 1)
		encoded := layout.Append(nil)
		decoded, rest, ok := strided.Decode(encoded, layout.ArrayLen())
		if layout.Size() > 0 && (!ok || len(rest) > 0 || !slices.Equal(runsOf(&decoded, layout.ArrayLen()), runsOf(&layout, layout.ArrayLen()))) {
			f.Fatalf("%+v is decoded as %+v", layout, decoded)
		}
		f.Add(encoded)
		damaged := slices.Clone(encoded)
		damaged[random.IntN(len(damaged))] = 0xff
		f.Add(damaged)
	}
	f.Fuzz(func(_ *testing.T, encoded []byte) {
		if layout, _, ok := strided.Decode(encoded, arrayBytes); ok {
			layout.Unpack(make([]byte, arrayBytes), make([]byte, layout.Size()), 0)
		}
	})
}

// runsOf returns the offset and the length of each run.
func runsOf(layout *strided.Layout, arrayBytes int) (runs [][2]int) {
	layout.ForEachRun(make([]byte, arrayBytes), layout.Size(), func(run []byte) {
		runs = append(runs, [2]int{arrayBytes - cap(run), len(run)})
	})
	return runs
}
