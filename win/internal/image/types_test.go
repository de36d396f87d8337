package image

import (
	"hash/maphash"
	"math/big"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unique"
	"weak"
)

func TestTypesThatWouldBeWrongAreRefusedWithTheirPath(t *testing.T) {
	type ownAddress netip.Addr
	type gene struct {
		Next  *gene
		Notes []map[string]int
	}
	for goType, want := range map[reflect.Type]string{
		reflect.TypeFor[map[int]int]():                       "it is a built-in map: use win.Map",
		reflect.TypeFor[*struct{ Genes []gene }]():           "Genes[i].Notes[i], of type map[string]int, is a built-in map",
		reflect.TypeFor[struct{ A [2]error }]():              "A[i], of type error, is an interface",
		reflect.TypeFor[struct{ F func() }]():                "F, of type func(), is a function",
		reflect.TypeFor[struct{ C chan int }]():              "is a channel",
		reflect.TypeFor[struct{ sync.RWMutex }]():            "RWMutex, of type sync.RWMutex, must be written to",
		reflect.TypeFor[[][2]struct{ O sync.Once }]():        "[i][i].O, of type sync.Once, must be written to",
		reflect.TypeFor[struct{ N atomic.Int64 }]():          "must be written to",
		reflect.TypeFor[struct{ P netip.Prefix }]():          "As16",
		reflect.TypeFor[ownAddress]():                        "As16",
		reflect.TypeFor[struct{ H unique.Handle[string] }](): "identity of a pointer",
		reflect.TypeFor[weak.Pointer[int]]():                 "identity of a pointer",
		reflect.TypeFor[maphash.Seed]():                      "other hashes in each process",
		reflect.TypeFor[*os.File]():                          "resource of one process",
		reflect.TypeFor[reflect.Value]():                     "cannot be shared",
	} {
		if err := Check(goType); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v; want %q", goType, err, want)
		}
	}
}

func TestTimesAndBigNumbersKeepTheirMeaning(t *testing.T) {
	type ownTime time.Time
	type value struct {
		_     [0]func()
		Times []time.Time
		Own   *ownTime
		Big   *big.Int
	}
	now := time.Now()
	original := value{
		Times: []time.Time{{}, now, now.UTC(), now.In(time.FixedZone("far", 45000))},
		Own:   new(ownTime(now)), Big: new(big.Int).Lsh(big.NewInt(3), 500),
	}
	copied, _ := copyOf(t, original)
	for i, got := range append(copied.Times, time.Time(*copied.Own)) {
		// String shows a reading of the monotonic clock, which would be wrong in another process.
		if want := append(original.Times, now)[i].Round(0); !got.Equal(want) || got.String() != want.String() {
			t.Errorf("got %v; want %v", got, want)
		}
	}
	if copied.Big.Cmp(original.Big) != 0 {
		t.Errorf("got %v", copied.Big)
	}
}
