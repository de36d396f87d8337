// Package values measures values against their targets: shared ones, with 5 million records, and those in messages.
// Each benchmark fails if it misses its target.
package values

import (
	"bytes"
	"context"
	"encoding/gob"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/win"
)

var records = flag.Int("records", 5_000_000, "the size of the value")

func TestMain(m *testing.M) {
	harness.Main(m, harness.Programs{"attach": attach, "rank": rank, "messages": messages})
}

type gene struct {
	Name       string
	Start, End int64
	Exons      []int32
}

type heapIndex struct {
	Genes  []gene
	ByName map[string]int32
}

type sharedIndex struct {
	Genes  []gene
	ByName win.Map[string, int32]
}

func nameOf(i int) string { return "ENSG" + strconv.Itoa(1e9+i) }

func newIndex(records int) *heapIndex {
	index := &heapIndex{make([]gene, records), make(map[string]int32, records)}
	for i := range index.Genes {
		index.Genes[i] = gene{nameOf(i), int64(i), int64(i) + 1000, slices.Repeat([]int32{int32(i)}, 1+i%5)}
		index.ByName[index.Genes[i].Name] = int32(i)
	}
	return index
}

func (index *heapIndex) build(context.Context, *win.Arena) (*sharedIndex, error) {
	return &sharedIndex{index.Genes, win.MapOf(index.ByName)}, nil
}

func uniqueName() string { return fmt.Sprint("bench-", rand.Int64()) }

func share[T any](b *testing.B, name string, build func(context.Context, *win.Arena) (T, error), opts ...win.Option) *win.Shared[T] {
	shared, err := win.ShareNamed(b.Context(), name, build, opts...)
	harness.Check(b, err)
	b.Cleanup(func() { _ = shared.Close() })
	return shared
}

func timeOf(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[len(times)/2]
}

// compare times two ways of doing some steps in turns, and fails if the first takes more than a share of the second's time.
func compare(b *testing.B, what string, rounds, steps int, target float64, ours, theirs func()) {
	var own, other []time.Duration
	for range rounds {
		own, other = append(own, timeOf(ours)), append(other, timeOf(theirs))
	}
	report(b, what, steps, target, own, other)
}

func report(b *testing.B, what string, steps int, target float64, own, other []time.Duration) {
	ratio := float64(median(own)) / float64(median(other))
	fmt.Printf("%-50s %12v against %12v: %.2f\n", what, median(own)/time.Duration(steps), median(other)/time.Duration(steps), ratio)
	if ratio > target {
		b.Errorf("%s: the target is %.2f", what, target)
	}
}

// asFast is the target for "no slower than", with the noise of two equal loops.
const asFast = 1.05

var sink int64

func BenchmarkReading(b *testing.B) {
	index := newIndex(*records)
	shared := share(b, uniqueName(), index.build).Value()
	order := rand.Perm(*records)[:min(*records, 1e6)]
	read := func(genes []gene) func() {
		return func() {
			for _, i := range order {
				sink += genes[i].End + int64(genes[i].Name[5]) + int64(genes[i].Exons[0])
			}
		}
	}
	compare(b, "fields of a random record, against the heap", 9, len(order), asFast, read(shared.Genes), read(index.Genes))
}

func compareMaps[K comparable](b *testing.B, entries int, keyOf func(int) K) {
	var builtIn map[K]int32
	keys := make([]K, entries)
	for i := range keys {
		keys[i] = keyOf(i)
	}
	builtInBytes := heapGrowth(func() {
		builtIn = make(map[K]int32, entries)
		for i, key := range keys {
			builtIn[key] = int32(i)
		}
	})
	var onHeap win.Map[K, int32]
	ratio := float64(heapGrowth(func() { onHeap = win.MapOf(builtIn) })) / float64(builtInBytes)
	runtime.KeepAlive(keys)
	what := fmt.Sprintf("%d keys of %T", entries, keys[0])
	if entries == *records {
		fmt.Printf("memory of a Map with %s, against the built-in map: %.2f\n", what, ratio)
		if ratio > 0.7 {
			b.Errorf("%s: the target for memory is 0.7", what)
		}
	}
	shared := share(b, uniqueName(), func(context.Context, *win.Arena) (win.Map[K, int32], error) { return onHeap, nil }).Value()
	for first, outcome := range map[int]string{0: "found", entries: "missing"} {
		asked := make([]K, 500_000)
		for i := range asked {
			asked[i] = keyOf(first + rand.N(entries))
		}
		compare(b, "Get, "+what+", "+outcome, 7, len(asked), asFast, func() {
			for _, key := range asked {
				value, _ := shared.Get(key)
				sink += int64(value)
			}
		}, func() {
			for _, key := range asked {
				sink += int64(builtIn[key])
			}
		})
	}
}

func heapGrowth(work func()) int64 {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	work()
	runtime.GC()
	runtime.ReadMemStats(&after)
	return int64(after.HeapAlloc) - int64(before.HeapAlloc)
}

func BenchmarkMap(b *testing.B) {
	type place struct {
		Contig string
		Offset int32
	}
	for _, entries := range []int{*records, 1000} {
		compareMaps(b, entries, nameOf)
		compareMaps(b, entries, func(i int) uint64 { return uint64(i) * 977 })
		compareMaps(b, entries, func(i int) [21]byte { return [21]byte([]byte(nameOf(i) + "ACGTACG")) })
		compareMaps(b, entries, func(i int) place { return place{"chr" + strconv.Itoa(i%23), int32(i)} })
	}
}

func BenchmarkAcquire(b *testing.B) {
	live, err := win.Follow(b.Context(), uniqueName(), newIndex(10).build)
	harness.Check(b, err)
	defer live.Close()
	const calls = 5_000_000
	for _, goroutines := range []int{1, runtime.GOMAXPROCS(0)} {
		var times []time.Duration
		for range 5 {
			times = append(times, timeOf(func() {
				var group sync.WaitGroup
				for range goroutines {
					group.Go(func() {
						for range calls {
							_, release := live.Acquire()
							release()
						}
					})
				}
				group.Wait()
			}))
		}
		each := float64(median(times)) / calls
		fmt.Printf("Acquire and release, in each of %d goroutines: %.1f ns\n", goroutines, each)
		if each > 20 {
			b.Error("the target is 20 ns")
		}
	}
}

// timeTwice does some work twice. A virtual machine's host takes back memory that has been free for a moment, and supplying it again can
// take most of the first time. The second runs on the memory that the first has freed.
func timeTwice(work func()) [2]time.Duration {
	first := timeOf(work)
	runtime.GC()
	return [2]time.Duration{first, timeOf(work)}
}

// compareTwice is compare for work on much memory. The target is for the second time.
func compareTwice(b *testing.B, what string, target float64, ours, theirs func()) {
	var own, other [2][]time.Duration
	for range 3 {
		ourTimes, theirTimes := timeTwice(ours), timeTwice(theirs)
		for i := range 2 {
			own[i], other[i] = append(own[i], ourTimes[i]), append(other[i], theirTimes[i])
		}
	}
	report(b, what+", first time", 1, math.Inf(1), own[0], other[0])
	report(b, what+", on memory just used", 1, target, own[1], other[1])
}

func BenchmarkImageAndCache(b *testing.B) {
	index := newIndex(*records)
	var encoded bytes.Buffer
	shareAndClose := func(opts ...win.Option) func() {
		return func() { harness.Check(b, share(b, uniqueName(), index.build, opts...).Close()) }
	}
	encode := func() {
		encoded = bytes.Buffer{}
		harness.Check(b, gob.NewEncoder(&encoded).Encode(index))
	}
	value, _ := index.build(b.Context(), nil)
	compareTwice(b, "the image, against gob's encoding", 0.5, func() {
		harness.Check(b, share(b, uniqueName(), func(context.Context, *win.Arena) (*sharedIndex, error) { return value, nil }).Close())
	}, encode)
	value = nil
	compareTwice(b, "MapOf and the image, against gob's encoding", math.Inf(1), shareAndClose(), encode)
	cached := shareAndClose(win.CacheFile(filepath.Join(b.TempDir(), "cache"), "1"))
	cached()
	*index = heapIndex{}
	compareTwice(b, "the cache file, against gob's decoding", 0.1, cached, func() {
		harness.Check(b, gob.NewDecoder(bytes.NewReader(encoded.Bytes())).Decode(new(heapIndex)))
	})
}

// attach prints how long it takes to get a value that another process holds.
func attach(args []string) (err error) {
	took := timeOf(func() { _, err = win.ShareNamed(context.Background(), args[0], new(heapIndex).build) })
	fmt.Print(took)
	return err
}

func BenchmarkAttach(b *testing.B) {
	for _, records := range []int{10, *records} {
		name := uniqueName()
		share(b, name, newIndex(records).build)
		runtime.GC()
		var times []time.Duration
		for range 15 {
			took, err := time.ParseDuration(harness.Succeed(b, harness.Program("attach", name)).Stdout)
			harness.Check(b, err)
			times = append(times, took)
		}
		fmt.Printf("a new process attaches %d records in %v\n", records, median(times))
		if median(times) > time.Millisecond {
			b.Error("the target is 1 ms")
		}
	}
}

// rank reads all of a shared index. It prints its private memory and page tables in bytes, and the nanoseconds of a collection.
func rank(args []string) error {
	records, _ := strconv.Atoi(args[0])
	return comm.Run(func(ctx context.Context, world *comm.Comm) error {
		shared, err := win.Share(ctx, world, func(ctx context.Context, a *win.Arena) (*sharedIndex, error) { return newIndex(records).build(ctx, a) })
		if err != nil {
			return err
		}
		for i, g := range shared.Value().Genes {
			if found, _ := shared.Value().ByName.Get(g.Name); int(found) != i || g.Exons[0] != found {
				return fmt.Errorf("record %d is wrong", i)
			}
		}
		for turn := range world.Size() {
			if err := world.Barrier(ctx); err != nil {
				return err
			}
			if turn != world.Rank() {
				continue
			}
			var collections []time.Duration
			for range 21 {
				collections = append(collections, timeOf(runtime.GC))
			}
			self, _ := procfs.NewProc(os.Getpid())
			status, _ := self.NewStatus()
			fmt.Println(turn, status.RssAnon+status.VmPTE, int64(median(collections)))
		}
		return shared.Close()
	})
}

func BenchmarkRanks(b *testing.B) {
	const ranks = 8
	measure := func(records int) (private [ranks]int, collections []time.Duration) {
		for line := range strings.Lines(harness.Succeed(b, harness.Launch(b, ranks, harness.Program("rank", fmt.Sprint(records)))).Stdout) {
			var rank, bytes int
			var collection time.Duration
			_, err := fmt.Sscan(line, &rank, &bytes, &collection)
			harness.Check(b, err)
			private[rank], collections = bytes, append(collections, collection)
		}
		return private, collections
	}
	without, emptyCollections := measure(1)
	with, collections := measure(*records)
	fmt.Printf("private memory and page tables: %s on the builder and at most %s on the others, against %s without the value\n",
		size.Format(with[0]), size.Format(slices.Max(with[1:])), size.Format(slices.Max(without[:])))
	fmt.Printf("a collection takes %v, against %v without the value\n", median(collections), median(emptyCollections))
	if slices.Max(with[1:]) > slices.Max(without[:])+2*size.MiB || median(collections) > 2*median(emptyCollections) {
		b.Error("a rank pays for the value")
	}
}
