package shmlink

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/transport/internal/link"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// recorder is a sink that keeps the payload from each peer.
type recorder struct {
	link.Sink
	received  map[int][]byte
	remaining map[int]int
	direct    bool // whether it offers a Destination, without which there is no CMA
	filled    int  // the bytes that have come by CMA
}

func (r *recorder) BaseCredit() uint64 { return 0 }

func (r *recorder) Receive(from int, f *match.Frame, payload []byte) error {
	r.received[from] = append(r.received[from], make([]byte, f.Size)...)
	r.remaining[from] = int(f.Size)
	return r.Continue(from, payload)
}

func (r *recorder) rest(from int) []byte {
	return r.received[from][len(r.received[from])-r.remaining[from]:]
}

func (r *recorder) Continue(from int, data []byte) error {
	r.remaining[from] -= copy(r.rest(from), data)
	return nil
}

func (r *recorder) Destination(from int) []byte {
	if !r.direct {
		return nil
	}
	return r.rest(from)
}

func (r *recorder) Filled(from, n int) {
	r.remaining[from] -= n
	r.filled += n
}

// openNodes returns so many ranks on one segment, and the sink of rank 0.
func openNodes(t *testing.T, ranks int) ([]*Node, *recorder) {
	segment, err := unix.Mmap(-1, 0, SegmentSize(ranks, ranks), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		t.Fatal(err)
	}
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = unix.Close(epoll)
		_ = unix.Munmap(segment)
	})
	sink := &recorder{received: map[int][]byte{}, remaining: map[int]int{}}
	nodes, locals := make([]*Node, ranks), make([]int, ranks)
	for rank := range locals {
		locals[rank] = rank
	}
	for rank := range nodes {
		node, err := Open(Config{Segment: segment, Self: rank, Peers: ranks, Locals: locals})
		if err == nil {
			err = node.Start(link.Host{Sink: sink, Wakeup: link.Wakeup{Epoll: epoll}})
		}
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(node.Close)
		nodes[rank] = node
	}
	return nodes, sink
}

// sender writes messages to rank 0, a piece at a time.
type sender struct {
	*writer
	sent []byte // all payloads so far
	head *match.Frame
	rest []byte
}

func newSender(n *Node) *sender {
	w, _ := n.Connect(0)
	return &sender{writer: w.(*writer)}
}

// start begins a message of random bytes.
func (s *sender) start(random *rand.ChaCha8, length int) {
	s.rest = make([]byte, length)
	_, _ = random.Read(s.rest)
	s.sent = append(s.sent, s.rest...)
	s.head = &match.Frame{Kind: match.Data, Size: uint64(length)}
}

func (s *sender) isDone() bool { return s.head == nil && len(s.rest) == 0 }

func (s *sender) write() {
	taken, ok := s.Write(s.head, s.rest)
	if ok {
		s.head = nil
		s.rest = s.rest[taken:]
	}
}

func (s *sender) finish(receiver *Node) {
	for !s.isDone() {
		s.write()
		receiver.Poll(new(uint64))
	}
}

// With 40 ranks the small buffers are narrow, and there are more senders than large buffers.
func TestPayloadsSurviveAnyInterleavingOfSendersAndReceiver(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	nodes, sink := openNodes(t, 40)
	var senders []*sender
	for _, node := range nodes[:2*largeBuffers] {
		s := newSender(node)
		s.cmaUnsupported = true
		senders = append(senders, s)
	}
	for range 3000 {
		switch s := senders[random.IntN(len(senders))]; {
		case random.IntN(8) == 0:
			nodes[0].Poll(new(uint64))
		case s.isDone():
			s.start(source, random.IntN(1<<random.IntN(19)))
		default:
			s.write()
		}
	}
	for rank, s := range senders {
		s.finish(nodes[0])
		nodes[0].Poll(new(uint64))
		if !bytes.Equal(sink.received[rank], s.sent) {
			t.Errorf("rank %d sent %d bytes, and %d others came", rank, len(s.sent), len(sink.received[rank]))
		}
	}
}

func TestALargeBufferIsStolenOnlyOnceItHasBeenRead(t *testing.T) {
	source := rand.NewChaCha8([32]byte{2})
	nodes, sink := openNodes(t, 40)
	var senders []*sender
	for _, node := range nodes[:largeBuffers+1] {
		s := newSender(node)
		s.cmaUnsupported = true
		s.start(source, largeBufferSize/2)
		s.write()
		senders = append(senders, s)
	}
	robbed, thief := senders[0], senders[largeBuffers]
	if !robbed.isDone() || thief.isDone() || thief.lease != nil {
		t.Fatalf("before any is read, the first sender has %d bytes left, and the last %d", len(robbed.rest), len(thief.rest))
	}
	nodes[0].Poll(new(uint64))
	thief.write()
	if !thief.isDone() || thief.lease != robbed.lease {
		t.Fatalf("the last sender has %d bytes left, and has not taken the first one's buffer", len(thief.rest))
	}
	robbed.start(source, 1000)
	robbed.finish(nodes[0])
	if robbed.lease != nil || !bytes.Equal(sink.received[0], robbed.sent) || !bytes.Equal(sink.received[largeBuffers], thief.sent) {
		t.Error("the two senders have both written to one buffer")
	}
}

func TestAnIdleSenderIsHeardAgainAfterItsRingWasPruned(t *testing.T) {
	source := rand.NewChaCha8([32]byte{3})
	nodes, sink := openNodes(t, maxLocalsWithoutPruning+1)
	s := newSender(nodes[1])
	for range 2 {
		s.start(source, 8)
		s.finish(nodes[0])
		for range 2 * pollsPerPruning {
			nodes[0].Poll(new(uint64))
		}
		if nodes[0].senderBits[0].Load() != 0 || !bytes.Equal(sink.received[1], s.sent) {
			t.Errorf("the sender bits are %b, and %d of %d bytes came", nodes[0].senderBits[0].Load(), len(sink.received[1]), len(s.sent))
		}
	}
}

func doorbellRings(n *Node) (rings int) {
	for {
		if _, err := unix.Read(n.doorbell.fd, make([]byte, 1)); err != nil {
			return rings
		}
		rings++
	}
}

func TestTheDoorbellRingsOnceAndOnlyForAnArmedRank(t *testing.T) {
	nodes, _ := openNodes(t, 2)
	w := nodes[1].newWriter(0)
	for want, prepare := range []func(){nodes[0].Disarm, nodes[0].Arm} {
		prepare()
		w.Write(&match.Frame{Kind: match.Data}, nil)
		w.Write(&match.Frame{Kind: match.Data}, nil)
		if rings := doorbellRings(nodes[0]); rings != want {
			t.Errorf("the doorbell rang %d times, not %d", rings, want)
		}
	}
}

func TestASenderWithAFullRingIsWokenWhenThereIsRoom(t *testing.T) {
	nodes, _ := openNodes(t, 2)
	w := nodes[1].newWriter(0)
	for ok := true; ok; {
		_, ok = w.Write(&match.Frame{Kind: match.Data}, nil)
	}
	nodes[1].Arm()
	nodes[0].Poll(new(uint64))
	if _, ok := w.Write(&match.Frame{Kind: match.Data}, nil); !ok || doorbellRings(nodes[1]) != 1 {
		t.Errorf("the sender was not woken once, or has no room (%v)", ok)
	}
}

// A receiver that arms, or prunes a sender, just as a slot is published may be seen too late by the sender, and not see the slot.
func TestASenderLooksAgainAtAReceiverThatItHasNotFencedFor(t *testing.T) {
	for name, next := range map[string]func(*Node){"poll": func(n *Node) { n.Poll(new(uint64)) }, "shutdown": (*Node).Shutdown} {
		nodes, _ := openNodes(t, 2)
		nodes[1].newWriter(0).Write(&match.Frame{Kind: match.Data}, nil)
		nodes[0].Arm()
		nodes[0].senderBits[0].Store(0)
		next(nodes[1])
		if rings, bits := doorbellRings(nodes[0]), nodes[0].senderBits[0].Load(); rings != 1 || bits != 1<<1 {
			t.Errorf("after the sender's %s, the doorbell has rung %d times, and the sender bits are %b", name, rings, bits)
		}
	}
}

func TestAnArmedSenderLeavesNothingForALaterPoll(t *testing.T) {
	nodes, _ := openNodes(t, 2)
	nodes[1].Arm()
	nodes[1].newWriter(0).Write(&match.Frame{Kind: match.Data}, nil)
	if len(nodes[1].unfenced) > 0 {
		t.Error("the sender has put off its memory barrier")
	}
}

func TestOnlyRanksThatHaveYieldedLatelyCountOnACPU(t *testing.T) {
	nodes, _ := openNodes(t, 4)
	now := time.UnixMilli(1<<40 + 1) // the stamps wrap around between the two times
	for rank, node := range nodes {
		node.SetCPU(10 + rank)
	}
	nodes[0].NoteYield(now)
	nodes[1].NoteYield(now.Add(-time.Second))
	nodes[2].NoteYield(now)
	got := maps.Collect(nodes[0].YieldingCPUs(now.Add(-10 * time.Millisecond)))
	if want := (map[int]bool{10: true, 12: false}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
