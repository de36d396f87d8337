package gclimit

import (
	"slices"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

func TestWithoutHeadroomOnlyLastingGrowthCounts(t *testing.T) {
	var g growth
	g.confirmed(runtimeState{heap: heap{needed: 30 * size.MiB}}, true)
	var got []int64
	for cycle, needed := range []int64{36, 35, 30, 38, 37, 36, 35, 36, 37, 38, 20, 60} {
		now := runtimeState{heap: heap{needed: needed * size.MiB}, cycles: int64(cycle + 1)}
		got = append(got, g.confirmed(now, false)/size.MiB)
	}
	if want := []int64{30, 30, 30, 30, 30, 30, 30, 30, 30, 35, 20, 60}; !slices.Equal(got, want) {
		t.Errorf("got %v; want %v", got, want)
	}
}
