package match

import "testing"

// Each case gives a direct receive one reason to refuse the next frame. The checks of the world notice if it does not.
func TestDirectReceiveTakesOnlyWhatRecvWould(t *testing.T) {
	for name, before := range map[string]func(w *world){
		"an unexpected message": func(w *world) {
			w.sendTo0(1, tagA)
			w.runUntilQuiet()
		},
		"a posted receive":     func(w *world) { w.postAt0(doRecvNew, 1, tagA) },
		"another tag":          func(w *world) { w.sendTo0(1, tagB) },
		"another channel":      func(w *world) { w.do(action{verb: doSend, rank: 1, space: 1, tag: tagA}) },
		"another element size": func(w *world) { w.do(action{verb: doSend, rank: 1, tag: tagA, size: 2, wide: true}) },
		"a longer message":     func(w *world) { w.do(action{verb: doSend, rank: 1, tag: tagA, size: 9}) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(smallSizes, 60, 0)
			w.addWorldLane(1)
			scripted(t, w, func() {
				before(w)
				w.sendTo0(1, tagA)
				w.do(action{verb: doRecv, peer: 1, tag: tagA, size: 8, nth: 1})
				w.runUntilQuiet()
				w.drain()
			})
		})
	}
}
