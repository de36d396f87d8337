package hashtable

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
)

// compare checks tables of several sizes against built-in maps. Key returns a different key for each number.
func compare[K comparable](t *testing.T, most int, key func(i int) K) {
	t.Helper()
	for _, n := range []int{0, 1, 6, 7, 8, 13, 64, most} {
		want := map[K]int{}
		for i := range n {
			want[key(2*i)] = i
		}
		table, err := New(want)
		if err != nil {
			t.Fatal(err)
		}
		if got := maps.Collect(table.All()); table.Len() != n || !maps.Equal(got, want) {
			t.Fatalf("%T: the table of %d has %d entries, and yields %d", want, n, table.Len(), len(got))
		}
		for i := range 2 * n {
			k := key(i)
			if got, found := table.Get(k); found != (i%2 == 0) || got != want[k] {
				t.Fatalf("%T: key %v of %d gives %v, %v", want, k, n, got, found)
			}
		}
	}
}

func TestTablesAgreeWithBuiltInMaps(t *testing.T) {
	type padded struct {
		A byte
		B int64
		S string
		_ int32
		C complex64
	}
	const many = 20000
	compare(t, many, func(i int) int { return i })
	compare(t, many, func(i int) uint64 { return uint64(i) << 40 })
	compare(t, many, func(i int) int32 { return int32(i) * 4096 })
	compare(t, many, func(i int) uint16 { return uint16(i) })
	compare(t, 128, func(i int) byte { return byte(i) })
	compare(t, many, func(i int) float64 { return float64(i) })
	compare(t, many, func(i int) string { return fmt.Sprint(i) })
	compare(t, 300, func(i int) string { return strings.Repeat("\x00", i) })
	compare(t, many, func(i int) string { return fmt.Sprintf("https://example.org/%07d/index.html", i) })
	compare(t, many, func(i int) [3]byte { return [3]byte{byte(i), byte(i >> 8)} })
	compare(t, many, func(i int) [2]int { return [2]int{i % 200, i / 200} })
	compare(t, many, func(i int) [2]string { return [2]string{fmt.Sprint(i % 200), fmt.Sprint(i / 200)} })
	compare(t, many, func(i int) padded { return padded{A: byte(i), S: fmt.Sprint(i % 3), C: complex(0, float32(i/256))} })
}

func TestFloatKeysCompareAsInGo(t *testing.T) {
	entries := map[float64]int{0: 7}
	for range 100000 {
		entries[math.NaN()] = 1
	}
	table, _ := New(entries)
	if got, _ := table.Get(math.Copysign(0, -1)); got != 7 {
		t.Error("negative zero does not find zero")
	}
	if _, found := table.Get(math.NaN()); found || table.Len() != len(entries) {
		t.Errorf("NaN is found: %v, among %d entries", found, table.Len())
	}
}

func TestTheZeroKeyIsNotFoundInAnEmptySlot(t *testing.T) {
	for range 2000 {
		table, _ := New(map[int]int{rand.Int() | 1: 1})
		if _, found := table.Get(0); found {
			t.Fatalf("it is found with the seed %d", table.hasher.seed)
		}
	}
}

// Cache files hold tables, so these values may change only together with image.FormatVersion.
func TestHashesStayTheSame(t *testing.T) {
	got := hashWord(1, 2)
	for n := range 40 {
		got = hashString(got, "the quick brown fox jumps over a lazy dog"[:n])
	}
	if slot := slotOf(got, 7, 1000); got != 0xa2d793a251df7c46 || slot != 664 {
		t.Errorf("got %#x and slot %d", got, slot)
	}
}

func TestKeysWithAddressesAreRefused(t *testing.T) {
	_, pointerErr := New(map[struct{ P *int }]int{})
	_, interfaceErr := New(map[error]int{})
	if pointerErr == nil || interfaceErr == nil {
		t.Errorf("got %v and %v", pointerErr, interfaceErr)
	}
}
