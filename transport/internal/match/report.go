package match

import "github.com/onecopy-hpc/onecopy/transport/status"

// Namer gives the call behind an operation on a protocol's channel, from its tag, or "" for one that is always waiting.
type Namer func(tag int) string

// SetNamer makes reports name the channel's operations so, and not as sends and receives.
func (c *Channel) SetNamer(name Namer) { c.name = name }

func note(t *status.Traffic, size int) {
	t.Messages++
	t.Bytes += uint64(size)
}

// CountExchange counts messages that went each way between this rank and so many peers, and not through the machine.
func (m *Machine) CountExchange(peers, size int) {
	for range peers {
		note(&m.sent, size)
		note(&m.received, size)
	}
}

// Report fills in the queues, traffic and waits of r, within the capacity of its slices.
func (m *Machine) Report(r *status.Rank) {
	r.Queued, r.Sent, r.Received = int64(m.Queued()), m.sent, m.received
	r.Stalled, r.StalledCount, r.Waits, r.WaitCount = r.Stalled[:0], 0, r.Waits[:0], 0
	for _, p := range m.met {
		// A sender whose last credit went on an envelope has not said that it is stalled, and waits all the same.
		if !p.gone && p.outstanding() == 0 && (p.stalled || p.kept > 0) || p.short > 0 {
			if r.StalledCount++; len(r.Stalled) < cap(r.Stalled) {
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
	case op.state == probing:
		w.Call = "Probe"
	case op.synchronous:
		w.Call = "Ssend"
	case op.state.sending():
		w.Call = "Send"
	}
	switch op.state {
	case held, announced:
		// An envelope of a message that could travel whole is for lack of credit.
		if w.Why = status.NotReceived; op.state == held || c.machine.mayTravelWhole(op) {
			w.Why = status.NoCredit
		}
	case leaving, streaming, landing, accepted:
		w.Why = status.InTransfer
	}
	if c.name != nil {
		w.Call, w.Tag = c.name(int(op.tag)), status.Any
	}
	return w
}
