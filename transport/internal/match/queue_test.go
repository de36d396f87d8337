package match

import (
	"math/rand/v2"
	"slices"
	"testing"
)

type entry struct{ item[entry] }

// The queues swell well past scanDepth and empty again, so that indexes are built, kept up and dropped.
func TestQueueFindsWhatAScanFinds(t *testing.T) {
	for _, ofPatterns := range []bool{false, true} {
		r := rand.New(rand.NewPCG(1, 0))
		draw := func(pattern bool) key {
			k := key{r.Int32N(6), r.Int32N(6)}
			if pattern && r.IntN(4) == 0 {
				return k.widen(shape(r.IntN(int(shapes))))
			}
			return k
		}
		var q queue[entry]
		var plain []*entry
		indexed := 0
		for step := range 50_000 {
			if swelling := step/300%2 == 0; swelling == (r.IntN(4) > 0) {
				e := &entry{}
				e.key, e.order, e.owner = draw(ofPatterns), uint64(step), e
				q.add(&e.item)
				plain = append(plain, e)
			} else if len(plain) > 0 {
				i := r.IntN(len(plain))
				q.drop(&plain[i].item)
				plain = slices.Delete(plain, i, i+1)
			}
			k := draw(!ofPatterns)
			search, matches := q.firstMatchedBy, func(e *entry) bool { return k.matches(e.key) }
			if ofPatterns {
				search, matches = q.firstMatching, func(e *entry) bool { return e.matches(k) }
			}
			var want *entry
			if i := slices.IndexFunc(plain, matches); i >= 0 {
				want = plain[i]
			}
			if got := search(k); got != want {
				t.Fatalf("step %d: %v finds %+v, want %+v", step, k, got, want)
			}
			if q.indexes != nil {
				if indexed++; len(plain) == 0 {
					t.Fatalf("step %d: an empty queue keeps its indexes", step)
				}
			}
		}
		if indexed == 0 {
			t.Error("no search used an index")
		}
	}
}
