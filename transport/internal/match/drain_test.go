package match

import (
	"flag"
	"slices"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/strided"
	"github.com/onecopy-hpc/onecopy/transport/status"
)

var drainLength = flag.Int("drain", 2000, "messages in the queues that TestDrain empties")

// exchange joins machines without the checks of a world, whose cost is not linear.
type exchange struct {
	*world
	t      *testing.T
	frames int
}

// newExchange returns a receiver with a budget of so many blocks, and two senders.
func newExchange(t *testing.T, budget int) *exchange {
	return &exchange{world: newWorld(tuning{eagerLimit: 600, chunk: 400, wantBatch: 4}, budget, 0, 0), t: t}
}

func (x *exchange) channel(rank int) *Channel { return x.spaces[0].channels[rank] }

func (x *exchange) run() {
	for steps := x.pending(nil); len(steps) > 0; steps = x.pending(steps[:0]) {
		for _, a := range steps {
			if a.verb == doAdvance {
				x.machines[a.rank].Advance()
			} else {
				x.frames++
				x.deliver(a)
			}
		}
	}
}

func (x *exchange) post(source, tag int) *Op {
	return x.channel(0).Recv(Buffer{Elem: 1}, nil, source, tag)
}

func (x *exchange) receive(source, tag int) { x.await(x.post(source, tag)) }

func (x *exchange) await(op *Op) {
	x.run()
	if op.Finished == 0 || op.Err != nil {
		x.t.Fatalf("a receive is unfinished or failed: %v", op.Err)
	}
}

func (x *exchange) sendTags(from, n int) {
	for tag := range n {
		x.channel(from).Send(Buffer{Elem: 1}, 0, tag, false)
	}
	x.run()
}

// Each of drains receives n messages in the order that is worst for a linear search.
var drains = map[string]func(x *exchange, n int){
	"source": func(x *exchange, n int) {
		x.sendTags(1, n/2)
		x.sendTags(2, n/2)
		for i := range n {
			x.receive(2-i/(n/2), AnyTag)
		}
	},
	"tag": func(x *exchange, n int) {
		x.sendTags(1, n)
		for tag := n - 1; tag >= 0; tag-- {
			x.receive(1, tag)
		}
	},
	"wildcard": func(x *exchange, n int) {
		x.sendTags(1, n)
		for tag := n - 1; tag >= 0; tag-- {
			x.receive(AnySource, tag)
		}
	},
	"posted": func(x *exchange, n int) {
		var ops []*Op
		for tag := n - 1; tag >= 0; tag-- {
			ops = append(ops, x.post(1, tag))
		}
		x.sendTags(1, n)
		for _, op := range ops {
			x.await(op)
		}
	},
	"behind": func(x *exchange, n int) { // receives that nothing matches
		var ops []*Op
		for tag := 2*n - 1; tag >= 0; tag-- {
			ops = append(ops, x.post([]int{1, AnySource}[tag%2], tag))
		}
		x.sendTags(1, n)
		for _, op := range ops[n:] {
			x.await(op)
		}
	},
}

// Each of openOpLoads moves n messages, one or two at a time, while n other operations stay unfinished.
var openOpLoads = map[string]func(x *exchange, n int){
	"receives": func(x *exchange, n int) {
		for tag := range n {
			x.post([]int{1, AnySource}[tag%2], n+tag)
		}
		x.trickle(n)
	},
	"backlog": func(x *exchange, n int) { // and n messages that nobody wants
		for tag := range n {
			x.post(1, n+tag)
			x.channel(1).Send(Buffer{Elem: 1}, 0, 2*n+tag, false)
		}
		x.trickle(n)
	},
	"nonmembers": func(x *exchange, n int) { // wildcards in a group without the sender
		x.addGroup([]int{0, 2}, 0)
		for range n {
			x.spaces[1].channels[0].Recv(Buffer{Elem: 1}, nil, AnySource, AnyTag)
		}
		x.trickle(n)
	},
	"probes": func(x *exchange, n int) {
		probes := make([]*Op, n)
		for tag := range probes {
			probes[tag] = x.channel(0).Probe(1, []int{1, AnySource}[tag%2], tag)
		}
		for tag, probe := range probes {
			x.channel(1).Send(Buffer{Elem: 1}, 0, tag, false)
			x.await(probe)
			x.receive(1, tag)
		}
	},
	"housekeeping": func(x *exchange, n int) { // after each message
		for tag := range n {
			x.post(1, n+tag)
		}
		for range n {
			x.sendTags(1, 1)
			x.receive(1, 0)
			x.machines[0].CloseRetired()
			x.machines[0].SubscribeToClose()
			x.machines[0].Report(new(status.Rank))
		}
	},
	"holes": func(x *exchange, n int) { // in the store, before a long stretch of queued messages
		x.sendTags(1, n)
		for tag := range n {
			x.channel(1).Send(Buffer{Elem: 1}, 0, n, false)
			x.channel(1).Send(Buffer{Elem: 1}, 0, n, false)
			x.run()
			x.receive(1, n)
			x.receive(1, n)
			x.receive(1, tag)
		}
	},
	"retractions": func(x *exchange, n int) {
		sends := make([]*Op, n)
		for i := range sends {
			sends[i] = x.channel(1).Send(Buffer{Elem: 1}, 0, 0, true)
		}
		for _, send := range slices.Backward(sends) {
			x.machines[1].Cancel(send)
			x.run()
		}
	},
}

// trickle sends n messages in pairs, each pair after its receives have been asked about.
func (x *exchange) trickle(n int) {
	for range n / 2 {
		first, second := x.post(1, 0), x.post(1, 1)
		x.run()
		x.sendTags(1, 2)
		x.await(first)
		x.await(second)
	}
}

// TestOpenOperations counts frames, and the system tests count its statements.
func TestOpenOperations(t *testing.T) {
	n := *drainLength
	for place, budget := range map[string]int{"queued": 12 * n, "held": 0} {
		for kind, load := range openOpLoads {
			t.Run(place+"-"+kind, func(t *testing.T) {
				x := newExchange(t, budget)
				load(x, n)
				if x.frames > 16*n {
					t.Errorf("%d messages took %d frames", n, x.frames)
				}
			})
		}
	}
}

// TestDrain counts frames. The system tests run it under coverage at two lengths, and count statements.
func TestDrain(t *testing.T) {
	n := *drainLength
	for place, budget := range map[string]int{"queued": 6 * n, "held": 0} {
		for order, drain := range drains {
			t.Run(place+"-"+order, func(t *testing.T) {
				x := newExchange(t, budget)
				drain(x, n)
				// Want, Offer, CTS, Data and FIN, and a share of the Wants that find nothing.
				if x.frames > 6*n {
					t.Errorf("%d messages took %d frames", n, x.frames)
				}
			})
		}
	}
}

// direct is a link that allocates nothing: it keeps frames of up to 8 bytes until they are handed over.
type direct struct {
	heads    []Frame
	payloads [][8]byte
}

func (d *direct) Write(head *Frame, payload []byte) (int, bool) {
	var data [8]byte
	n := copy(data[:], payload)
	d.heads, d.payloads = append(d.heads, *head), append(d.payloads, data)
	return n, true
}

func (d *direct) WritePacked(head *Frame, payload *strided.Cursor, length int) (int, bool) {
	packed := make([]byte, length)
	payload.Pack(packed)
	return d.Write(head, packed)
}

func TestFastPathsAllocateNothing(t *testing.T) {
	var links [2]direct
	var machines [2]*Machine
	for rank := range machines {
		machines[rank] = New(Config{Self: rank, Peers: 2, Memory: make([]byte, 64*blockSize), Connect: func(peer int) (Writer, uint64) {
			return &links[rank], machines[peer].BaseCredit()
		}})
	}
	handOver := func() {
		for len(links[0].heads)+len(links[1].heads) > 0 || machines[0].HasBacklog() {
			machines[0].Advance()
			for from := range links {
				link := &links[from]
				for i := range link.heads {
					if err := machines[1-from].Receive(from, &link.heads[i], link.payloads[i][:link.heads[i].PayloadSize()]); err != nil {
						t.Fatal(err)
					}
				}
				link.heads, link.payloads = link.heads[:0], link.payloads[:0]
			}
		}
	}
	out, in, buf := machines[0].World().Channel(0), machines[1].World().Channel(0), Buffer{make([]byte, 8), 1}
	release := func(rank int, op *Op) {
		if op.Finished == 0 || op.Err != nil {
			t.Fatalf("an operation is unfinished or failed: %v", op.Err)
		}
		machines[rank].Release(op)
	}
	for name, once := range map[string]func(){
		"expected": func() {
			op := in.Recv(buf, nil, 0, 1)
			out.TrySendEager(buf, 1, 1)
			handOver()
			release(1, op)
		},
		"unexpected": func() {
			out.TrySendEager(buf, 1, 1)
			handOver()
			release(1, in.Recv(buf, nil, AnySource, AnyTag))
		},
		"synchronous": func() {
			sending, receiving := out.Send(buf, 1, 1, true), in.Recv(buf, nil, 0, 1)
			handOver()
			release(0, sending)
			release(1, receiving)
		},
	} {
		// An average is rounded down, so one run is many messages: a grant that allocates must show.
		if n := testing.AllocsPerRun(5, func() {
			for range 100 {
				once()
			}
		}); n != 0 {
			t.Errorf("100 %s messages allocate %v times", name, n)
		}
	}
}
