package match

import "testing"

// scripted runs a job whose steps the test spells out, under all the checks of a world.
func scripted(t *testing.T, w *world, script func()) {
	t.Helper()
	if err := attempt(func() *world { return w }, script); err != nil {
		t.Fatal(err)
	}
}

func (w *world) sendTo0(from, tag int) *transfer {
	w.do(action{verb: doSend, rank: from, tag: tag})
	return w.sends[len(w.sends)-1]
}

func (w *world) postAt0(v verb, from, tag int) *transfer {
	w.do(action{verb: v, peer: from, tag: tag})
	return w.receives[len(w.receives)-1]
}

func (w *world) deliverAll(from, to int) {
	for len(w.wires[from][to].pieces) > 0 {
		w.do(action{verb: doDeliver, rank: to, peer: from})
	}
}

// servedInEndlessProgram lets rank 0 send one Want to rank 1 in each round, and calls meanwhile before the reply
// arrives. It reports whether the receive has matched after 30 rounds.
func (w *world) servedInEndlessProgram(receive *transfer, meanwhile func()) bool {
	for range 30 {
		w.do(action{verb: doAdvance})
		w.deliverAll(0, 1)
		meanwhile()
		w.deliverAll(1, 0)
	}
	return receive.partner != nil
}

const tagNeverReceived, tagNeverSent = 8, 9

var onePatternAtATime = tuning{eagerLimit: 600, chunk: 400, wantBatch: 1}

func TestLateReceiveIsServedThoughItsSenderKeepsStalling(t *testing.T) {
	w := newWorld(onePatternAtATime, 0, 0)
	scripted(t, w, func() {
		for range 3 {
			w.postAt0(doRecvNew, 1, tagNeverSent)
		}
		late := w.postAt0(doRecvNew, 1, tagB)
		w.sendTo0(1, tagB)
		require(w.servedInEndlessProgram(late, func() { w.sendTo0(1, tagA) }), "a late receive starves")
	})
}

func TestEarlyReceiveIsServedThoughOthersKeepComing(t *testing.T) {
	w := newWorld(onePatternAtATime, 0, 0)
	scripted(t, w, func() {
		early := w.postAt0(doRecvNew, 1, tagB)
		w.sendTo0(1, tagA)
		w.runUntilQuiet()
		w.postAt0(doRecvNew, 1, tagNeverSent)
		w.sendTo0(1, tagB)
		served := w.servedInEndlessProgram(early, func() {
			w.postAt0(doRecvNew, 1, tagNeverSent)
			w.sendTo0(1, tagA)
		})
		require(served, "an early receive starves")
	})
}

func TestEarlyReceiveIsServedThoughEveryWantFindsAMessage(t *testing.T) {
	w := newWorld(onePatternAtATime, 0, 0)
	scripted(t, w, func() {
		early := w.postAt0(doRecvNew, 1, tagB)
		w.sendTo0(1, tagNeverReceived)
		w.runUntilQuiet()
		for range 40 {
			w.sendTo0(1, tagA)
			w.postAt0(doRecvNew, 1, tagA)
		}
		w.sendTo0(1, tagB)
		served := w.servedInEndlessProgram(early, func() { w.do(action{verb: doAdvance, rank: 1}) })
		require(served, "an early receive starves")
	})
}

func TestLateReceiveIsServedThoughItsSenderKeepsListing(t *testing.T) {
	w := newWorld(onePatternAtATime, 0, 0)
	scripted(t, w, func() {
		for range 5 {
			w.postAt0(doRecvNew, 1, tagNeverSent)
		}
		late := w.postAt0(doRecvNew, 1, tagB)
		w.sendTo0(1, tagB)
		served := w.servedInEndlessProgram(late, func() {
			for range 2 {
				w.sendTo0(1, tagA)
				w.sendTo0(1, tagNeverReceived)
			}
		})
		require(served, "a late receive starves")
	})
}

func TestReceiveDoesNotWaitForALongListing(t *testing.T) {
	for _, open := range []int{1, 20} {
		x := newExchange(t, 0)
		x.sendTags(1, 1)
		var control *Op
		for range open {
			control = x.post(1, 5000)
		}
		x.run()
		before := x.frames
		for tag := range 1000 {
			x.channel(1).Send(Buffer{Elem: 1}, 0, tag, false)
		}
		for range open {
			x.channel(1).Send(Buffer{Elem: 1}, 0, 5000, false)
		}
		x.await(control)
		if frames := x.frames - before; frames > 10*open {
			t.Errorf("%d messages behind 1,000 others took %d frames", open, frames)
		}
	}
}

func TestFloodFillsOnlyItsOwnShare(t *testing.T) {
	w := newWorld(smallSizes, 60, 0, 0)
	scripted(t, w, func() {
		for range 100 {
			w.sendTo0(1, tagA)
			w.runUntilQuiet()
		}
		require(w.machines[0].Queued() == 10*blockSize, "a sender whose messages nobody receives has more or less than its share")
		require(w.sendTo0(2, tagA).op == nil, "another sender has to wait")
	})
}

func TestIdleLoansGoToTheSenderThatIsBeingReceived(t *testing.T) {
	// In the smaller budget the base shares are zero, so that a sender without a loan is served only by offers.
	for _, budget := range []int{4, 48} {
		w := newWorld(smallSizes, budget, 0, 0, 0, 0, 0)
		scripted(t, w, func() {
			m := w.machines[0]
			burst := func(from, messages int) {
				for range messages {
					w.sendTo0(from, tagA)
				}
				for range messages {
					w.postAt0(doRecvNew, from, tagA)
					w.runUntilQuiet()
				}
			}
			for from := 1; from <= 4; from++ {
				burst(from, int(m.BaseCredit())+1)
			}
			burst(5, 60)
			require(m.peers[5].loan > 0, "a busy sender gets no loan")
			require(m.peers[1].loan == 0 || m.pool.available > 0, "an idle sender keeps its loan though the pool is dry")
			w.auditEnd()
		})
	}
}

func TestFailureIsReportedOnceInArrivalOrder(t *testing.T) {
	w := newWorld(smallSizes, 60, 0, 0)
	scripted(t, w, func() {
		before := w.sendTo0(1, tagA)
		w.do(action{verb: doDie, rank: 1})
		w.runUntilQuiet()
		after := w.sendTo0(2, tagA)
		w.runUntilQuiet()
		require(w.postAt0(doRecvNew, AnySource, AnyTag).partner == before, "the dead rank's last message does not come first")
		require(w.postAt0(doRecvNew, AnySource, AnyTag).err != nil, "the failure is not reported next")
		require(w.postAt0(doRecvNew, AnySource, AnyTag).partner == after, "the later message does not follow")
		last := w.postAt0(doRecvNew, AnySource, AnyTag)
		require(last.op != nil, "the failure is reported twice")
		w.do(action{verb: doDie, rank: 2})
		w.runUntilQuiet()
		require(last.err != nil && w.postAt0(doRecvNew, AnySource, AnyTag).err != nil, "a wildcard waits though no sender is left")
	})
}

func TestWildcardOutlivesAFinalizedRankUntilNoSenderIsLeft(t *testing.T) {
	w := newWorld(smallSizes, 60, 0, 0)
	scripted(t, w, func() {
		wildcard := w.postAt0(doRecvNew, AnySource, AnyTag)
		w.do(action{verb: doFinalize, rank: 1})
		w.runUntilQuiet()
		require(wildcard.op != nil, "a rank that has finalized is reported as failed")
		w.do(action{verb: doFinalize, rank: 2})
		w.runUntilQuiet()
		require(wildcard.err != nil, "a wildcard waits though no sender is left")
	})
}
