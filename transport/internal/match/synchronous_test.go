package match

import "testing"

func TestASmallSynchronousSendTakesTwoFramesWithinANode(t *testing.T) {
	for _, expected := range []bool{true, false} {
		w := newWorld(smallSizes, 60, 0)
		w.share(0, 1, 1)
		w.coverage = &coverage{}
		scripted(t, w, func() {
			if expected {
				w.postAt0(doRecvNew, 1, tagA)
			}
			w.do(action{verb: doSsend, rank: 1, tag: tagA, size: twoBlocks})
			w.runUntilQuiet()
			w.drain()
		})
		if want := [Closed + 1]int{Eager: 1, FIN: 1}; w.coverage.frames != want {
			t.Errorf("the frames by kind are %v, want %v", w.coverage.frames, want)
		}
	}
}

func TestSeveralSynchronousSendsGoEagerlyAtOnce(t *testing.T) {
	const words = 3
	w := newWorld(smallSizes, 60, 0)
	w.share(0, 1, words)
	w.coverage = &coverage{}
	scripted(t, w, func() {
		for range words + 1 {
			w.do(action{verb: doSsend, rank: 1, tag: tagA, size: twoBlocks})
		}
		w.runUntilQuiet()
		w.drain()
	})
	if eager, rts := w.coverage.frames[Eager], w.coverage.frames[RTS]; eager != words || rts != 1 {
		t.Errorf("with %d words, %d messages went eagerly and %d as an RTS", words, eager, rts)
	}
}
