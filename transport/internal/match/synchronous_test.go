package match

import "testing"

func TestASmallSynchronousSendTakesTwoFramesWithinANode(t *testing.T) {
	for _, expected := range []bool{true, false} {
		w := newWorld(smallSizes, 60, 0)
		w.share(0, 1)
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
