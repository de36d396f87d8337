package match

import (
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/transport/status"
)

// Namer returns the name of the call, such as "Barrier", that an operation with the tag serves. It returns "" for an
// operation that is always posted, such as a server's receive, which the status page leaves out.
type Namer func(tag int) string

// SetNamer makes Report show the channel's operations under the names that name returns, instead of Send and Recv.
func (c *Channel) SetNamer(name Namer) { c.name = name }

func addTraffic(t *status.Traffic, size int) {
	t.Messages++
	t.Bytes += uint64(size)
}

// CountExchange adds to the traffic counters one message of size bytes sent to, and one received from, each of peers
// peers. It is for collectives that exchange data through shared memory and bypass the machine.
func (m *Machine) CountExchange(peers, size int) {
	for range peers {
		addTraffic(&m.sent, size)
		addTraffic(&m.received, size)
	}
}

// Report fills in the queues, traffic and waits of a status page. It allocates nothing: it lists only as many stalled
// senders and waits as the capacity of r's slices allows.
func (m *Machine) Report(r *status.Rank) {
	r.Queued, r.Sent, r.Received = int64(m.Queued()), m.sent, m.received
	r.Stalled, r.StalledCount, r.Waits, r.WaitCount = r.Stalled[:0], 0, r.Waits[:0], 0
	for _, p := range m.connected {
		// A sender that spent its last credit on an RTS is waiting too, although it has not sent Stalled.
		if !p.ended && p.outstanding() == 0 && (p.stalled || p.storedCount > 0) || p.eagerSizedCount > 0 {
			r.StalledCount++
			if len(r.Stalled) < cap(r.Stalled) {
				r.Stalled = append(r.Stalled, int(p.id))
			}
		}
	}
	for _, op := range m.pruneAwaited() {
		if wait := op.report(); wait.Call != "" {
			r.WaitCount++
			if len(r.Waits) < cap(r.Waits) {
				r.Waits = append(r.Waits, wait)
			}
		}
	}
}

func (op *Op) report() status.Wait {
	c := op.channel
	w := status.Wait{Call: "Recv", Peer: status.Any, Tag: int(op.tag), Bytes: int64(len(op.buf))}
	if op.peer != nil {
		w.Peer = int(op.peer.id)
	}
	if op.tag == AnyTag {
		w.Tag = status.Any
	}
	if c.group.id != WorldID {
		first := c.group.Member(0)
		w.Communicator = uint64(first.Peer)<<32 | uint64(first.ID)
	}
	switch {
	case op.state == probing && op.elem == elem.Any:
		w.Call = "ProbeAny"
	case op.state == probing:
		w.Call = "Probe"
	case op.reportedAsSubarray && op.receiving:
		w.Call = "RecvSubarray"
	case op.reportedAsSubarray:
		w.Call = "SendSubarray"
	case op.synchronous:
		w.Call = "Ssend"
	case op.state.sending():
		w.Call = "Send"
	}
	if op.elem == elem.Value {
		w.Call += "Value"
	}
	switch {
	case op.state == held, op.state == awaitingCTS && !op.synchronous && op.isEagerSized(): // an RTS only for lack of credit
		w.Why = status.NoCredit
	case op.state.awaitsReceive():
		w.Why = status.NotReceived
	case op.state != posted && op.state != probing:
		w.Why = status.InTransfer
	}
	if c.name != nil {
		w.Call, w.Tag = c.name(int(op.tag)), status.Any
	}
	return w
}
