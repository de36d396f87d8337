package match

import (
	"testing"

	"github.com/onecopy-hpc/onecopy/transport/status"
)

func TestReportSaysWhyASendWaits(t *testing.T) {
	for _, c := range []struct {
		budget int // of the receiver, in blocks; a quarter of it is the sender's credit
		send   action
		call   string
		why    status.Why
	}{
		{0, action{verb: doSend, size: tiny}, "Send", status.NoCredit},
		{4, action{verb: doSend, size: twoBlocks}, "Send", status.NoCredit},
		{4, action{verb: doSend, size: large}, "Send", status.NotReceived},
		{4, action{verb: doSsend, size: tiny}, "Ssend", status.NotReceived},
		{4, action{verb: doSsend, size: twoBlocks}, "Ssend", status.NotReceived},
	} {
		w := newWorld(smallSizes, c.budget, 0)
		c.send.rank = 1
		w.do(c.send)
		w.machines[1].FailOnPeerClose(w.sends[0].op)
		expect := func(why status.Why) {
			page := status.Rank{Waits: make([]status.Wait, 0, 2)}
			w.machines[1].Report(&page)
			if want := (status.Wait{Call: c.call, Why: why, Bytes: int64(c.send.size)}); len(page.Waits) != 1 || page.Waits[0] != want {
				t.Errorf("with %d blocks: got %+v, want %+v", c.budget, page.Waits, want)
			}
		}
		expect(c.why)
		if c.budget > 0 && w.sends[0].op.state == awaitingCTS {
			w.postAt0(doRecvNew, 1, AnyTag)
			w.deliverAll(1, 0)
			w.deliverAll(0, 1)
			expect(status.InTransfer)
		}
	}
}
