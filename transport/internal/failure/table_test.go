package failure

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
)

func newNode(size int) Shared {
	return Shared{States: make([]atomic.Uint32, size), Changes: new(atomic.Uint32), Wake: func() {}}
}

func TestAStateChangesOnceAndForTheWholeNode(t *testing.T) {
	node := newNode(4)
	finder, localPeer := NewTable(0, node), NewTable(1, node)
	finder.Record(2, Failed, "first")
	localPeer.Record(2, Left, "second")
	if localPeer.State(2) != Failed || finder.Reason(2) != "first" || localPeer.Reason(2) != "" || !localPeer.Changed() {
		t.Errorf("state %d, for the reasons %q and %q", localPeer.State(2), finder.Reason(2), localPeer.Reason(2))
	}
	for _, want := range [][]int{{2}, nil} {
		if ended, evicted := localPeer.TakeEnded(); !slices.Equal(ended, want) || evicted || localPeer.Changed() {
			t.Errorf("ended %v, evicted %v; want %v", ended, evicted, want)
		}
	}
	if next := localPeer.nextAlive(); next != 3 {
		t.Errorf("the next live rank is %d", next)
	}
}

func TestAnEvictedRankLosesAllAndAccusesNobody(t *testing.T) {
	node := newNode(3)
	evicted, localPeer := NewTable(0, node), NewTable(1, node)
	localPeer.Record(0, Failed, "")
	evicted.Record(2, Failed, "")
	if ended, is := evicted.TakeEnded(); !is || !slices.Equal(ended, []int{0, 1, 2}) || localPeer.State(2) != Alive {
		t.Errorf("ended %v, evicted %v, and rank 2 is in state %d", ended, is, localPeer.State(2))
	}
}

// Of two sides one goes on, and of more at most one, whichever ranks have crashed.
// A side that missed a crash takes that rank for unreachable, and then none may go on.
func TestAtMostOneSideOfAPartitionGoesOn(t *testing.T) {
	const crashed = -1
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		sides, crashesKnown := 2+random.IntN(2), random.IntN(2) == 0
		sideOf := make([]int, 1+random.IntN(8))
		for rank := range sideOf {
			sideOf[rank] = random.IntN(sides+1) - 1
		}
		present, goingOn := 0, 0
		for side := range sides {
			self := slices.Index(sideOf, side)
			if self < 0 {
				continue
			}
			table := NewTable(self, newNode(len(sideOf)))
			for _, peer := range random.Perm(len(sideOf)) {
				if sideOf[peer] == crashed && (crashesKnown || random.IntN(2) == 0) {
					table.Record(peer, Failed, "")
				} else if sideOf[peer] != side {
					table.Record(peer, Unreachable, "")
				}
				table.TakeEnded()
			}
			present++
			if !table.Evicted() {
				goingOn++
			}
		}
		if goingOn > 1 || goingOn == 0 && crashesKnown && (present == 1 || present == 2) {
			t.Fatalf("with the ranks on sides %v, %d go on", sideOf, goingOn)
		}
	}
}
