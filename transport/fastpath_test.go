package transport

import "testing"

// sendUnseen has each of the ranks send messages to rank 0, which stay in their rings.
// It returns with rank 0's lock held, so that its background goroutine cannot take them.
func sendUnseen(t *testing.T, job []*Endpoint, messages int, ranks ...int) {
	job[0].engine.Lock()
	t.Cleanup(job[0].engine.Unlock)
	for _, rank := range ranks {
		for range messages {
			if err := job[rank].World().Channel(0).Send(testContext(t), Buffer{Bytes: []byte{1}, Elem: 1}, 0, 0, Standard); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestWildcardsOnTheFastPathTakeTheSendersInTurn(t *testing.T) {
	job := openJob(t, "aaaa", nil)
	c := job[0].World().Channel(0)
	sendUnseen(t, job, 2, 1, 2, 3)
	for i := range 6 {
		var status Status
		received := c.recvFastPath(Buffer{Bytes: []byte{0}, Elem: 1}, AnySource, AnyTag, &status)
		if !received || status.Source != 1+i%3 {
			t.Fatalf("receive %d: %v, from rank %d", i, received, status.Source)
		}
	}
}

func TestAWildcardReceivesWhatAProbeHasLeftInARing(t *testing.T) {
	for _, fastPath := range []bool{true, false} {
		job := openJob(t, "aaa", nil)
		c, buf := job[0].World().Channel(0), Buffer{Bytes: []byte{0}, Elem: 1}
		sendUnseen(t, job, 1, 2)
		var probed, got Status
		if found := c.probeFastPath(1, AnySource, AnyTag, false, &probed); !found {
			t.Fatal("the probe has missed")
		}
		if err := job[1].World().Channel(0).Send(testContext(t), buf, 0, 0, Standard); err != nil {
			t.Fatal(err)
		}
		if fastPath {
			c.recvFastPath(buf, AnySource, AnyTag, &got)
		} else {
			got, _ = job[0].complete(testContext(t), c.startRecv(buf, nil, AnySource, AnyTag))
		}
		if got != probed {
			t.Errorf("with the fast path %v: probed %+v, and received %+v", fastPath, probed, got)
		}
	}
}

func TestIrecvLeavesMessagesOfLaterReceivesInTheRing(t *testing.T) {
	job := openJob(t, "aa", nil)
	c, buf := job[0].World().Channel(0), Buffer{Bytes: []byte{0}, Elem: 1}
	c.Irecv(buf, 1, 2)
	sendUnseen(t, job, 1, 1)
	c.irecvFastPath(buf, 1, 1, new(Status))
	if queued := job[0].engine.Machine.Queued(); queued != 0 {
		t.Errorf("%d bytes are in the unexpected queue", queued)
	}
}

// The root of a Gather receives in this way. Once it had left the fast path, all senders' messages would be queued, and keep it off.
func TestReceivesFromSendersInTurnStayOnTheFastPath(t *testing.T) {
	const messages = 100
	job := openJob(t, "aaaa", nil)
	c, buf := job[0].World().Channel(0), Buffer{Bytes: []byte{0}, Elem: 1}
	sendUnseen(t, job, messages, 1, 2, 3)
	missed := 0
	for i := range 3 * messages {
		received := c.recvFastPath(buf, 1+i%3, 0, new(Status))
		if received {
			continue
		}
		missed++
		if _, err := job[0].complete(testContext(t), c.startRecv(buf, nil, 1+i%3, 0)); err != nil {
			t.Fatal(err)
		}
	}
	if missed > 3*messages/10 {
		t.Errorf("%d of %d receives have missed the fast path", missed, 3*messages)
	}
}

func TestTheFastPathPassesOnlyTheQueuedMessagesOfOtherSenders(t *testing.T) {
	job := openJob(t, "aaa", nil)
	c, buf := job[0].World().Channel(0), Buffer{Bytes: []byte{0}, Elem: 1}
	sendUnseen(t, job, 1, 1)
	job[0].engine.PollOnce()
	for _, rank := range []int{1, 2} {
		if err := job[rank].World().Channel(0).Send(testContext(t), buf, 0, 0, Standard); err != nil {
			t.Fatal(err)
		}
	}
	for _, src := range []int{AnySource, 1, 2} {
		if received := c.recvFastPath(buf, src, 0, new(Status)); received != (src == 2) {
			t.Errorf("the fast path for source %d gave %v", src, received)
		}
	}
}
