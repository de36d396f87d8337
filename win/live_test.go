package win_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/win"
)

func follow(t *testing.T, name string, build func(context.Context, *win.Arena) (*genome, error), opts ...win.Option) *win.Live[*genome] {
	t.Helper()
	live, err := win.Follow(t.Context(), name, build, opts...)
	check(t, err)
	t.Cleanup(func() { check(t, live.Close()) })
	return live
}

func labelOf(live *win.Live[*genome]) string {
	g, release := live.Acquire()
	defer release()
	return strings.Clone(g.Label)
}

func TestReadersSeeWholeVersionsWhileFollowersReplaceThem(t *testing.T) {
	wantNoValuesLeft(t)
	name := rand.Text()
	followers := []*win.Live[*genome]{follow(t, name, buildGenome("")), follow(t, name, mustNotBuild[*genome])}
	reading, stop := context.WithCancel(t.Context())
	var readers, writers sync.WaitGroup
	const replacements = 15
	for _, live := range followers {
		readers.Go(func() {
			for newest := 0; reading.Err() == nil; {
				g, release := live.Acquire()
				if err := checkGenome(g, g.Label); err != nil || len(g.Label) < newest {
					t.Errorf("version %d after %d: %v", len(g.Label), newest, err)
				}
				newest = len(g.Label)
				release()
			}
		})
		writers.Go(func() {
			for range replacements {
				// Each build adds to the latest value, so no addition is lost only if the builds take turns.
				err := live.Replace(t.Context(), func(ctx context.Context, a *win.Arena) (*genome, error) {
					return buildGenome(labelOf(live)+"+")(ctx, a)
				})
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	stop()
	readers.Wait()
	for _, live := range followers {
		if got := len(labelOf(live)); got != 2*replacements {
			t.Errorf("the last version is %d", got)
		}
	}
	for start := time.Now(); len(valueFiles()) != 1; time.Sleep(time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatalf("%d versions are in memory", len(valueFiles()))
		}
	}
}

func TestAVersionLastsUntilItsLastReaderLetsGo(t *testing.T) {
	wantNoValuesLeft(t)
	live := follow(t, rand.Text(), buildGenome("old"))
	_, releaseTwice := live.Acquire()
	old, releaseOld := live.Acquire()
	check(t, live.Replace(t.Context(), buildGenome("new")))
	latest, releaseLatest := live.Acquire()
	releaseTwice()
	releaseTwice()
	check(t, live.Close())
	check(t, errors.Join(checkGenome(old, "old"), checkGenome(latest, "new")))
	for i, release := range []func(){releaseOld, releaseLatest} {
		release()
		if images := len(valueFiles()); images != 1-i {
			t.Errorf("%d versions are in memory after release %d", images, i)
		}
	}
	none, release := live.Acquire()
	release()
	if err := live.Replace(t.Context(), buildGenome("late")); none != nil || !errors.Is(err, win.ErrClosed) || !strings.HasSuffix(err.Error(), "it is closed") {
		t.Errorf("after Close there is %v, and Replace gives %v", none, err)
	}
}

func TestAFailedReplacementLeavesTheValueAndItsCacheFile(t *testing.T) {
	wantNoValuesLeft(t)
	path := filepath.Join(t.TempDir(), "cache")
	live := follow(t, rand.Text(), buildGenome("first"), win.CacheFile(path, ""))
	ctx, cancel := context.WithCancel(t.Context())
	wantText(t, live.Replace(ctx, mustNotBuild), "it was built again")
	wantText(t, live.Replace(ctx, func(context.Context, *win.Arena) (*genome, error) { panic("no luck") }), "no luck")
	wantText(t, live.Replace(ctx, func(context.Context, *win.Arena) (*genome, error) { cancel(); return new(genome), nil }), "canceled")
	got := fmt.Sprint(labelOf(live), " ", labelWithCache(t, path, "", "rebuilt"))
	check(t, live.Replace(t.Context(), buildGenome("second"), win.CacheFile(path, "2")))
	got += fmt.Sprint(" ", labelOf(live), " ", labelWithCache(t, path, "2", "rebuilt"))
	check(t, live.Replace(t.Context(), buildGenome("third")))
	got += fmt.Sprint(" ", labelWithCache(t, path, "2", "rebuilt"))
	if got != "first first second second rebuilt" {
		t.Errorf("the value and the cache file held %s", got)
	}
}

func TestAcquireAllocatesNothing(t *testing.T) {
	if testing.CoverMode() != "" {
		t.Skip("coverage counters keep Acquire from being inlined")
	}
	live := follow(t, rand.Text(), buildGenome(""))
	allocations := testing.AllocsPerRun(100, func() {
		_, release := live.Acquire()
		defer release()
	})
	if allocations != 0 {
		t.Errorf("it allocates %v times", allocations)
	}
}

func TestANewValueMayPointIntoTheOldOneThoughTheLiveIsClosedMeanwhile(t *testing.T) {
	live := follow(t, rand.Text(), buildGenome("old"))
	err := live.Replace(t.Context(), func(context.Context, *win.Arena) (*genome, error) {
		old, release := live.Acquire()
		defer release()
		return old, live.Close()
	})
	if !errors.Is(err, win.ErrClosed) {
		t.Errorf("got %v", err)
	}
}
