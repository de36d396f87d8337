package backoff

import (
	"context"
	"slices"
	"testing"
	"time"
)

// stepsUntilSleep returns each step of a wait, without repeats, and the number of yields.
func stepsUntilSleep(w Wait, sharedCPU bool) (steps []Step, yields int) {
	for step := Spin; step != Sleep; {
		step = w.Next(sharedCPU)
		if !slices.Contains(steps, step) {
			steps = append(steps, step)
		}
		if step == Yield {
			yields++
		}
	}
	return steps, yields
}

func TestAWaitSpinsOnlyOnACPUOfItsOwn(t *testing.T) {
	for _, sharedCPU := range []bool{false, true} {
		start := time.Now()
		steps, yields := stepsUntilSleep(ForLinks(LongLimit), sharedCPU)
		elapsed := time.Since(start)
		if (steps[0] == Spin) == sharedCPU || slices.Contains(steps, Spin) == sharedCPU {
			t.Errorf("with sharedCPU %v, the steps are %v", sharedCPU, steps)
		}
		if elapsed < LongLimit || yields < minYields && elapsed < maxYieldTime {
			t.Errorf("the wait slept after %v and %d yields", elapsed, yields)
		}
	}
}

func TestAWaitWhoseLimitPassesWhileOthersRunStillYields(t *testing.T) {
	w := ForLinks(0)
	w.idleSince = clock() + time.Hour // so that a slow machine cannot reach maxYieldTime
	w.limit = -2 * time.Hour
	if _, yields := stepsUntilSleep(w, true); yields != minYields {
		t.Errorf("it yielded %d times", yields)
	}
}

func TestTheLimitGrowsAfterShortSleepsAndShrinksAfterLongOnes(t *testing.T) {
	var l AdaptiveLimit
	for range 20 {
		l.Slept(50 * time.Microsecond)
	}
	grown := l.Limit()
	for range 20 {
		l.Slept(time.Second)
	}
	if grown != ShortLimit+LongLimit || l.Limit() != ShortLimit {
		t.Errorf("the limit grew to %v, and shrank to %v", grown, l.Limit())
	}
}

func TestOnlyAPeerThatNeitherAdvancesNorRunsHasStalled(t *testing.T) {
	for _, c := range []struct{ advances, runs, finishes bool }{{false, false, false}, {true, false, true}, {false, true, true}} {
		calls := 0
		await := func(context.Context) bool {
			calls++
			return calls == 100
		}
		if got := UntilStalled(time.Second, await, func() bool { return c.advances }, func() bool { return c.runs }); got != c.finishes {
			t.Errorf("%+v gave %v after %d calls", c, got, calls)
		}
	}
}
