package gclimit

import (
	"math/rand/v2"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// shares returns each heap's share, in a cgroup that would have the given headroom if no heap held garbage.
func shares(heaps []heap, headroom int64) []int64 {
	c := charges{available: headroom}
	for _, h := range heaps {
		c.available -= h.garbage
		c.private += h.needed + h.garbage
	}
	var all []int64
	for _, h := range heaps {
		c.own = h.needed + h.garbage
		all = append(all, share(h, c, func() int { return len(heaps) }))
	}
	return all
}

func TestSharesFitTheHeadroomWheneverEachIsRead(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		heaps := make([]heap, 1+random.IntN(40))
		headroom := random.Int64N(8*size.GiB) + size.MiB
		for i := range heaps {
			heaps[i].needed = size.MiB << random.IntN(14)
		}
		largest := make([]int64, len(heaps))
		for range 5 {
			for i := range heaps {
				heaps[i].garbage = random.Int64N(2) * random.Int64N(headroom/int64(len(heaps)))
			}
			for i, bytes := range shares(heaps, headroom) {
				if bytes > floorShare(heaps[i]) {
					largest[i] = max(largest[i], bytes)
				}
			}
		}
		var sum int64
		for _, bytes := range largest {
			sum += bytes
		}
		if sum > headroom {
			t.Fatalf("%d bytes of %d are given to %+v", sum, headroom, heaps)
		}
	}
}

func TestNeitherALargeNorASmallRankIsStarved(t *testing.T) {
	heaps := []heap{{needed: 4 * size.GiB}}
	for range 7 {
		heaps = append(heaps, heap{needed: 20 * size.MiB})
	}
	if got := shares(heaps, 500*size.MiB); got[0] < 200*size.MiB || got[1] < 20*size.MiB {
		t.Errorf("the large rank gets %s, and a small one %s", size.Format(got[0]), size.Format(got[1]))
	}
}

func TestWithoutHeadroomACollectionStillFreesATenthOfWhatItScans(t *testing.T) {
	for _, h := range []heap{{needed: size.MiB}, {needed: size.GiB}, {needed: size.GiB, scannable: size.GiB}} {
		limit := h.needed + shares([]heap{h}, 0)[0]
		goal := limit - max(limit*3/100, size.MiB)
		if freed := goal - h.needed; freed < max(h.scannable/11, 2*size.MiB) {
			t.Errorf("%+v: a collection comes after %s", h, size.Format(freed))
		}
	}
}
