package progress

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/strided"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	"github.com/onecopy-hpc/onecopy/transport/internal/link"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
	"github.com/onecopy-hpc/onecopy/transport/internal/shmlink"
)

// queueLink is a third kind of link, between two ranks of this process. It shows that the engine needs only link.Network.
type queueLink struct {
	link.Network // the methods for failures, which these tests do not reach
	rank         int
	other        *queueLink
	sink         link.Sink
	eventfd      int
	holds        bool // frames stay in held until the next Poll, as in a socket with Nagle's algorithm
	held         []queuedFrame

	mu     sync.Mutex
	frames []queuedFrame
	armed  bool
}

type queuedFrame struct {
	head    match.Frame
	payload []byte
}

func (l *queueLink) Start(host link.Host) (err error) {
	l.sink = host.Sink
	l.eventfd, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	return errors.Join(err, host.Wakeup.Control(unix.EPOLL_CTL_ADD, l.eventfd, unix.EPOLLIN))
}

func (l *queueLink) Write(head *match.Frame, payload []byte) (int, bool) {
	l.held = append(l.held, queuedFrame{*head, slices.Clone(payload)})
	if !l.holds {
		l.push()
	}
	return len(payload), true
}

func (l *queueLink) WritePacked(head *match.Frame, payload *strided.Cursor, length int) (int, bool) {
	packed := make([]byte, length)
	payload.Pack(packed)
	return l.Write(head, packed)
}

func (l *queueLink) push() {
	l.other.mu.Lock()
	defer l.other.mu.Unlock()
	l.other.frames = append(l.other.frames, l.held...)
	if l.other.armed && len(l.held) > 0 {
		l.other.armed = false
		_, _ = unix.Write(l.other.eventfd, []byte{1, 0, 0, 0, 0, 0, 0, 0})
	}
	l.held = nil
}

func (l *queueLink) Poll(*uint64) bool {
	l.push()
	l.mu.Lock()
	frames := l.frames
	l.frames = nil
	l.mu.Unlock()
	for _, f := range frames {
		if err := l.sink.Receive(l.other.rank, &f.head, f.payload); err != nil {
			panic(err)
		}
	}
	return len(frames) > 0
}

func (l *queueLink) setArmed(armed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.armed = armed
}

func (l *queueLink) Serves(peer int) bool               { return peer == l.other.rank }
func (l *queueLink) Connect(int) (match.Writer, uint64) { return l, 0 }
func (l *queueLink) Arm()                               { l.setArmed(true) }
func (l *queueLink) Disarm()                            { l.setArmed(false) }
func (l *queueLink) Woken()                             { _, _ = unix.Read(l.eventfd, make([]byte, 8)) }
func (l *queueLink) Shutdown()                          { l.setArmed(false) }
func (l *queueLink) Close()                             { _ = unix.Close(l.eventfd) }
func (l *queueLink) Tick()                              {}

func (l *queueLink) Flush() (needsPoll bool) { return len(l.held) > 0 }

// startPair returns two ranks on nodes of their own, with the wait policy of separate processes.
// Their housekeeping is an hour away, so that only a link or a tick can wake their background goroutines.
func startPair(t *testing.T) (engines [2]*Engine) {
	queues := [2]*queueLink{{rank: 0}, {rank: 1}}
	for rank, queue := range queues {
		queue.other = queues[1-rank]
		node, err := shmlink.Open(shmlink.Config{Segment: make([]byte, shmlink.SegmentSize(2, 1)), Self: rank, Peers: 2, Locals: []int{rank}})
		if err != nil {
			t.Fatal(err)
		}
		links := link.NewSet(node)
		links.Add(queue)
		machine := match.New(match.Config{Self: rank, Peers: 2, Connect: links.Connect})
		e := New(Config{Machine: machine, Links: links, Node: node, Detector: failure.NewDetector(node.Peers(), links, machine, []int32{0, 1}), RanksPerCPU: 1})
		if err := e.Start(); err != nil {
			t.Fatal(err)
		}
		e.nextHousekeeping = time.Now().Add(time.Hour)
		e.background.Go(e.runBackground)
		t.Cleanup(func() {
			locked(e, e.Shutdown)
			e.Close()
		})
		engines[rank] = e
	}
	return engines
}

func locked(e *Engine, fn func()) {
	e.Lock()
	defer e.Unlock()
	fn()
}

// awaitState returns once a condition holds under the engine's lock.
func awaitState(t *testing.T, e *Engine, what string, holds func() bool) {
	t.Helper()
	for held, start := false, time.Now(); !held; runtime.Gosched() {
		locked(e, func() { held = holds() })
		if time.Since(start) > time.Minute {
			t.Fatalf("it never happened that %s", what)
		}
	}
}

func receive(e *Engine, buf []byte, tag int) (h Handle) {
	locked(e, func() {
		op := e.Machine.World().Channel(0).Recv(match.Buffer{Bytes: buf, Elem: 1}, nil, 0, tag)
		h = Handle{op, op.Generation}
	})
	return h
}

// send starts a send from rank 0 to rank 1.
func send(e *Engine, buf []byte, tag int) (h Handle) {
	locked(e, func() {
		op := e.Machine.World().Channel(0).Send(match.Buffer{Bytes: buf, Elem: 1}, 1, tag, false)
		h = Handle{op, op.Generation}
		e.PollOnce()
	})
	return h
}

func startWait(ctx context.Context, e *Engine, h Handle) <-chan error {
	result := make(chan error, 1)
	go locked(e, func() { result <- e.Wait(ctx, []Handle{h}, FailOperation) })
	return result
}

func TestATransferFinishesWhileNeitherRankIsInTheLibrary(t *testing.T) {
	engines := startPair(t)
	for _, e := range engines {
		awaitState(t, e, "an idle rank is armed", func() bool { return e.state == armed })
	}
	sent, got := slices.Repeat([]byte{7}, 3<<20), make([]byte, 3<<20)
	receiving, sending := receive(engines[1], got, 0), send(engines[0], sent, 0)
	awaitState(t, engines[1], "the receive finishes", receiving.IsDone)
	awaitState(t, engines[0], "the send finishes", sending.IsDone)
	if !slices.Equal(sent, got) {
		t.Error("other bytes came")
	}
}

func TestWaitersSleepAndEachIsWokenForItsOwnOperation(t *testing.T) {
	engines := startPair(t)
	e := engines[1]
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var results []<-chan error
	for tag := range 3 {
		results = append(results, startWait(ctx, e, receive(e, make([]byte, 1), tag)))
	}
	for tag := range 2 {
		awaitState(t, e, "the waiters sleep", func() bool { return e.sleepers == 3-tag && e.state == armed })
		send(engines[0], []byte{1}, tag)
		if err := <-results[tag]; err != nil {
			t.Fatal(err)
		}
	}
	cancel()
	if err := <-results[2]; !errors.Is(err, context.Canceled) {
		t.Errorf("the last wait gave %v", err)
	}
}

// In the state callerPolls nothing wakes the background goroutine, so a caller must never return and leave it so.
func TestACallerThatDisarmedTheLinksLeavesThemWatched(t *testing.T) {
	engines := startPair(t)
	e := engines[1]
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, finishes := range []bool{false, true} {
		awaitState(t, e, "the rank is armed", func() bool { return e.state == armed })
		locked(e, func() {
			channel := e.Machine.World().Channel(0)
			op := channel.Recv(match.Buffer{Elem: 1}, nil, 1, 0)
			if finishes {
				channel.Send(match.Buffer{Elem: 1}, 1, 0, false)
				channel.Send(match.Buffer{Elem: 1}, 1, 0, false)
				ended = t.Context()
			}
			err := e.Wait(ended, []Handle{{op, op.Generation}}, FailOperation)
			if (err == nil) != finishes || e.state == callerPolls || e.polling {
				t.Errorf("Wait gave %v, and left the state %d", err, e.state)
			}
		})
	}
}

func TestTheLinksAreArmedAgainAtOnceForACallerThatStillSleeps(t *testing.T) {
	e := startPair(t)[1]
	ctx, cancel := context.WithCancel(t.Context())
	sleeping := startWait(ctx, e, receive(e, nil, 0))
	awaitState(t, e, "the waiter sleeps", func() bool { return e.sleepers == 1 })
	ended, end := context.WithCancel(t.Context())
	end()
	other := receive(e, nil, 1)
	locked(e, func() {
		if err := e.Wait(ended, []Handle{other}, FailOperation); err == nil || e.state != armed {
			t.Errorf("Wait gave %v, and left the state %d", err, e.state)
		}
	})
	cancel()
	if err := <-sleeping; err == nil {
		t.Error("the sleeper has received a message that nobody sent")
	}
}

func TestFramesThatALinkHoldsGoWithoutAnotherCall(t *testing.T) {
	engines := startPair(t)
	e := engines[0]
	held := receive(engines[1], nil, 1)
	awaitState(t, e, "the sender is armed", func() bool { return e.state == armed })
	locked(e, func() {
		e.networks[0].(*queueLink).holds = true
		// The first send to a peer always writes a frame, while a later one may wait for credit in silence.
		e.Machine.World().Channel(0).Send(match.Buffer{Elem: 1}, 1, 1, false)
		e.flush()
		if e.state != ticking {
			t.Errorf("the sender is in the state %d, in which nothing polls for it", e.state)
		}
	})
	awaitState(t, engines[1], "the held message arrives", held.IsDone)
}

func TestALoopOfTestsDisarmsTheLinksUntilItEnds(t *testing.T) {
	engines := startPair(t)
	e := engines[1]
	awaitState(t, e, "the rank is armed", func() bool { return e.state == armed })
	locked(e, func() {
		for range minTestLoopMisses - 1 {
			e.YieldAfterMiss()
		}
		if e.state != armed {
			t.Errorf("a few misses have left the state %d", e.state)
		}
	})
	awaitState(t, e, "misses in a row disarm the links", func() bool {
		for range minTestLoopMisses {
			e.YieldAfterMiss()
		}
		return e.state == ticking
	})
	receiving := receive(e, nil, 0)
	send(engines[0], nil, 0)
	awaitState(t, e, "a message arrives after the loop", receiving.IsDone)
	awaitState(t, e, "the rank is armed again", func() bool { return e.state == armed })
}
