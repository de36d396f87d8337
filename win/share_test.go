package win_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/win"
)

type gene struct {
	Name    string
	Bases   []byte
	Paralog *gene
}

type genome struct {
	Label  string
	Genes  []gene
	ByName win.Map[string, *gene]
	Bases  []byte
}

// buildGenome returns a build function for a value with a Map, aliasing, a cycle and an array from Make.
func buildGenome(label string) func(context.Context, *win.Arena) (*genome, error) {
	return func(_ context.Context, a *win.Arena) (*genome, error) {
		bases, err := win.Make[byte](a, 4000)
		g := &genome{Label: label, Genes: make([]gene, 1000), Bases: bases}
		copy(bases, strings.Repeat("ACGT", 1000))
		byName := map[string]*gene{}
		for i := range g.Genes {
			g.Genes[i] = gene{fmt.Sprint(label, i), bases[4*i:][:4], &g.Genes[(i+1)%len(g.Genes)]}
			byName[g.Genes[i].Name] = &g.Genes[i]
		}
		g.ByName = win.MapOf(byName)
		return g, err
	}
}

func checkGenome(g *genome, label string) error {
	if g.Label != label || g.ByName.Len() != 1000 || len(maps.Collect(g.ByName.All())) != 1000 {
		return fmt.Errorf("got %q with %d genes; want %q", g.Label, g.ByName.Len(), label)
	}
	for i := range g.Genes {
		found, _ := g.ByName.Get(fmt.Sprint(label, i))
		if found != &g.Genes[i] || found.Paralog != &g.Genes[(i+1)%1000] || &found.Bases[0] != &g.Bases[4*i] || string(found.Bases) != "ACGT" {
			return fmt.Errorf("gene %d of %q is wrong", i, label)
		}
	}
	return nil
}

func mustNotBuild[T any](context.Context, *win.Arena) (none T, _ error) {
	return none, errors.New("it was built again")
}

func wantText(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v; want an error with %q", err, text)
	}
}

// valueFiles returns the sizes of the images that this process holds open.
func valueFiles() (sizes []int) {
	fds, _ := filepath.Glob("/proc/self/fd/*")
	for _, fd := range fds {
		target, _ := os.Readlink(fd)
		if info, err := os.Stat(fd); err == nil && strings.HasPrefix(target, "/memfd:onecopy-value") {
			sizes = append(sizes, int(info.Size()))
		}
	}
	return sizes
}

func wantNoValuesLeft(t *testing.T) {
	t.Cleanup(func() {
		if left := valueFiles(); left != nil {
			t.Errorf("images of %v bytes are left", left)
		}
	})
}

func TestShareBuildsWhereItIsToldAndEachNodeHasOneCopy(t *testing.T) {
	wantNoValuesLeft(t)
	for _, c := range []struct {
		opts     []win.Option
		builders [3]int // by node
	}{
		{nil, [3]int{0, 0, 0}},
		{[]win.Option{win.BuiltBy(3)}, [3]int{3, 3, 3}},
		{[]win.Option{win.PerNode(), win.NoHugePages()}, [3]int{0, 2, 4}},
	} {
		var builds atomic.Int32
		commtest.Job{Ranks: 6, Nodes: 3}.Run(t, func(ctx context.Context, world *comm.Comm) error {
			shared, err := win.Share(ctx, world, func(ctx context.Context, a *win.Arena) (*genome, error) {
				builds.Add(1)
				return buildGenome(fmt.Sprint(world.Rank()))(ctx, a)
			}, c.opts...)
			if err != nil {
				return err
			}
			if copies := len(valueFiles()); copies != 3 {
				t.Errorf("3 nodes have %d copies", copies)
			}
			err = errors.Join(checkGenome(shared.Value(), fmt.Sprint(c.builders[world.Rank()/2])), world.Barrier(ctx), shared.Close(), shared.Close())
			if shared.Value() != nil {
				t.Error("there is a value after Close")
			}
			return err
		})
		if want := len(slices.Compact(c.builders[:])); int(builds.Load()) != want {
			t.Errorf("%d builds; want %d", builds.Load(), want)
		}
	}
}

func TestShareFailsOnEveryRankAndLeavesTheCommunicatorUsable(t *testing.T) {
	wantNoValuesLeft(t)
	commtest.Job{Ranks: 4, Nodes: 2}.Run(t, func(ctx context.Context, world *comm.Comm) error {
		fail := func(want string, build func(*win.Arena) error, opts ...win.Option) error {
			_, err := win.Share(ctx, world, func(_ context.Context, a *win.Arena) (int, error) { return 1, build(a) }, opts...)
			wantText(t, err, want)
			return err
		}
		works := func(*win.Arena) error { return nil }
		_ = fail("rank 1: no luck", func(*win.Arena) error { return errors.New("no luck") }, win.BuiltBy(1))
		_ = fail("the build function panicked at ", func(*win.Arena) error { panic("no luck") })
		_ = fail("cannot call this collective", func(*win.Arena) error { return world.Barrier(ctx) })
		_ = fail("BuiltBy names rank 4", works, win.BuiltBy(4))
		_ = fail("rank 2: its options BuiltBy and PerNode are not those of rank 0", works, win.BuiltBy(world.Rank()/2))
		_ = fail("contradict", works, win.BuiltBy(0), win.PerNode())
		_ = fail("not of a shared value", works, win.ShmOpen("value"))
		err := fail("not enough memory", func(a *win.Arena) error {
			_, err := win.Make[byte](a, size.TiB)
			return err
		})
		if !errors.Is(err, syscall.ENOMEM) {
			t.Errorf("%v is not ENOMEM", err)
		}

		_, err = win.Share(ctx, world, mustNotBuild[struct {
			Index win.Map[string, []map[int]int]
		}])
		wantText(t, err, "Index[key][i], of type map[int]int, is a built-in map")
		_, err = win.Share(ctx, world, mustNotBuild[struct{ Index win.Map[*int, int] }])
		wantText(t, err, "Index (the Map's key), of type *int")
		_, err = win.Share(ctx, world, mustNotBuild[[size.MiB + 1]byte])
		wantText(t, err, "share a pointer to it")
		if world.Rank() == 3 {
			_, err = win.Share(ctx, world, mustNotBuild[struct{ Y, X int }])
		} else {
			_, err = win.Share(ctx, world, mustNotBuild[struct{ X, Y int }])
		}
		wantText(t, err, "rank 3: its type has other names or fields")
		_, err = win.LoadOnce(ctx, world, 1, func([]int) error { return nil }, win.CacheFile("table", ""))
		wantText(t, err, "CacheFile is an option of Share")
		return checkBcast(ctx, world)
	})
}

func shareAlone[T any](t *testing.T, build func(context.Context, *win.Arena) (T, error), opts ...win.Option) T {
	t.Helper()
	shared, err := win.ShareNamed(t.Context(), rand.Text(), build, opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = shared.Close() })
	return shared.Value()
}

func wantSame[T any](t *testing.T, value T) {
	t.Helper()
	if got := shareAlone(t, func(context.Context, *win.Arena) (T, error) { return value, nil }); !reflect.DeepEqual(got, value) {
		t.Errorf("got %#v; want %#v", got, value)
	}
}

func TestSmallAndEmptyValues(t *testing.T) {
	wantSame(t, struct{}{})
	wantSame(t, byte(7))
	wantSame(t, "")
	wantSame(t, (*genome)(nil))
	wantSame(t, genome{Genes: []gene{}})
	wantSame(t, make([]struct{}, 1000))
	wantSame(t, win.MapOf(map[string]win.Map[int, struct{}]{"a": win.MapOf(map[int]struct{}{1: {}}), "b": {}}))
}

func TestArraysFromMakeAreNotCopied(t *testing.T) {
	wantNoValuesLeft(t)
	const builders, arrays = 4, 300
	var arena *win.Arena
	var total atomic.Int64
	got := shareAlone(t, func(_ context.Context, a *win.Arena) (all [builders][arrays][]int32, _ error) {
		arena = a
		var group sync.WaitGroup
		for b := range all {
			group.Go(func() {
				for i := range arrays {
					array, err := win.Make[int32](a, i*i/8)
					if err != nil || slices.ContainsFunc(array, func(v int32) bool { return v != 0 }) {
						t.Errorf("an array is not zeroed: %v", err)
					}
					copy(array, slices.Repeat([]int32{int32(b*arrays + i)}, len(array)))
					all[b][i] = array
					total.Add(int64(len(elem.Bytes(array))))
				}
			})
		}
		group.Wait()
		return all, nil
	})
	for b := range got {
		for i, array := range got[b] {
			if !slices.Equal(array, slices.Repeat([]int32{int32(b*arrays + i)}, i*i/8)) {
				t.Fatalf("array %d of goroutine %d is wrong", i, b)
			}
		}
	}
	if sizes := valueFiles(); len(sizes) != 1 || sizes[0] > int(total.Load())*101/100 {
		t.Errorf("arrays of %d bytes take files of %v", total.Load(), sizes)
	}
	_, err := win.Make[byte](arena, 1)
	wantText(t, err, "the build function has returned")
	_, err = win.Make[string](nil, 1)
	wantText(t, err, "holds a pointer")
}
