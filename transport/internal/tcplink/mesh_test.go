package tcplink

import (
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/tcpconn"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	"github.com/onecopy-hpc/onecopy/transport/internal/link"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// testRank is a mesh on a node of its own, with the test in place of the progress engine.
// The mesh polls and ticks only when the test says so, and so no timeout can pass by itself.
type testRank struct {
	sync.Mutex
	*Mesh
	stop func() // ends the rank as a crash would
}

func (*testRank) Wake() {}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newPeerTable(self, size int) *failure.Table {
	return failure.NewTable(self, failure.Shared{States: make([]atomic.Uint32, size), Changes: new(atomic.Uint32), Wake: func() {}})
}

// openRanks returns ranks whose ports are open. Until a rank is started, it looks like a stopped process.
func openRanks(t *testing.T, size int) []*testRank {
	ranks := make([]*testRank, size)
	nodeOf := make([]int32, size)
	for rank := range size {
		nodeOf[rank] = int32(rank)
		listener, _, _, err := tcpconn.Listen(tcpconn.ListenConfig{LoopbackOnly: true})
		check(t, err)
		mesh, err := Open(Config{
			Identity: tcpconn.Identity{Secret: []byte(t.Name()), Rank: rank, Size: size},
			Listener: listener, Peers: newPeerTable(rank, size), NodeOf: nodeOf, Timeout: 200 * time.Hour, TickInterval: time.Hour,
			Addresses: func(peer int) []netip.AddrPort { return []netip.AddrPort{ranks[peer].listener.address} },
		})
		check(t, err)
		r := &testRank{Mesh: mesh}
		r.stop = sync.OnceFunc(func() {
			r.Lock()
			r.Shutdown()
			r.Unlock()
			r.Close()
		})
		t.Cleanup(r.stop)
		ranks[rank] = r
	}
	return ranks
}

func (r *testRank) start(t *testing.T) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	check(t, err)
	t.Cleanup(func() { _ = unix.Close(epoll) })
	machine := match.New(match.Config{Self: r.Rank, Peers: r.Size, Connect: r.Connect})
	check(t, r.Start(link.Host{Sink: machine, Engine: r, Wakeup: link.Wakeup{Epoll: epoll}}))
}

func startRanks(t *testing.T, size int) []*testRank {
	ranks := openRanks(t, size)
	for _, r := range ranks {
		r.start(t)
	}
	return ranks
}

// await polls the rank until done returns true. It calls done with the rank's lock held.
func (r *testRank) await(t *testing.T, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for time.Now().Before(deadline) {
		var ok bool
		r.withLock(func() {
			r.Poll(nil)
			r.Flush()
			ok = done()
		})
		if ok {
			return
		}
		time.Sleep(time.Millisecond)
	}
	t.Fatalf("rank %d gave up waiting until %s", r.Rank, what)
}

func (r *testRank) awaitConnection(t *testing.T, peer int) {
	t.Helper()
	r.await(t, "it is connected", func() bool {
		r.Connect(peer)
		return r.links[peer].state == connected
	})
}

// expectEnd waits until the rank has recorded the end of a peer, or its own end, and checks the state.
func (r *testRank) expectEnd(t *testing.T, peer int, want failure.State) {
	t.Helper()
	r.await(t, "a rank has ended", func() bool { return r.Peers.State(peer) != failure.Alive })
	if got := r.Peers.State(peer); got != want {
		t.Errorf("rank %d has rank %d in the state %v, want %v", r.Rank, peer, got, want)
	}
}

// connectionsTo counts this process's sockets that are connected to a rank's port.
func connectionsTo(r *testRank) (count int) {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		remote, _ := unix.Getpeername(fd)
		if remote, ok := remote.(*unix.SockaddrInet4); ok && remote.Port == int(r.listener.address.Port()) {
			count++
		}
	}
	return count
}

func TestRanksThatDialEachOtherAtOnceKeepOnlyTheLowerRanksConnection(t *testing.T) {
	ranks := startRanks(t, 4)
	// A rank needs its lock to reply, so every link is dialing before any request is answered.
	for _, r := range ranks {
		r.Lock()
	}
	for _, r := range ranks {
		for peer := range ranks {
			if peer != r.Rank {
				r.Connect(peer)
			}
		}
	}
	for _, r := range ranks {
		r.Unlock()
	}
	for _, r := range ranks {
		r.await(t, "it is connected to all", func() bool { return len(r.connected) == len(ranks)-1 })
	}
	for _, r := range ranks {
		r.await(t, "its port has one connection for each lower rank", func() bool { return connectionsTo(r) == r.Rank })
	}
}

func TestReplyToARequestForAConnection(t *testing.T) {
	for _, c := range []struct {
		peer      int // of rank 1
		state     state
		peerState failure.State
		want      byte
	}{
		{2, idle, failure.Alive, replyAccepted},
		{0, dialing, failure.Alive, replyAccepted},
		{2, dialing, failure.Alive, replyRetry},
		{0, connected, failure.Alive, replyRetry},
		{0, broken, failure.Alive, replyRetry},
		{0, idle, failure.Unreachable, replyUndecided},
		{0, idle, failure.Failed, replyDialerEvicted},
	} {
		m := &Mesh{Config: Config{Identity: tcpconn.Identity{Rank: 1, Size: 3}, Peers: newPeerTable(1, 3)}}
		if c.peerState != failure.Alive {
			m.Peers.Record(c.peer, c.peerState, "")
		}
		l := &peerLink{mesh: m, peer: c.peer, state: c.state}
		if got := l.replyTo(requestUse); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestABrokenConnectionEvictsTheHigherRankUnlessBreaksRepeat(t *testing.T) {
	ranks := startRanks(t, 3)
	low := ranks[0]
	for _, c := range []struct{ peer, evicted int }{{1, 1}, {2, 0}} {
		high := ranks[c.peer]
		low.awaitConnection(t, c.peer)
		high.awaitConnection(t, 0)
		high.withLock(func() { _ = unix.Shutdown(high.links[0].fd, unix.SHUT_RDWR) })
		high.expectEnd(t, c.evicted, failure.Failed)
		low.expectEnd(t, c.evicted, failure.Failed)
		if low.Peers.Evicted() == high.Peers.Evicted() {
			t.Errorf("both or neither of ranks 0 and %d are evicted", c.peer)
		}
	}
}

func TestAClosedPortIsACrashUnlessAPartitionIsSuspected(t *testing.T) {
	ranks := startRanks(t, 3)
	ranks[2].stop()
	ranks[1].withLock(ranks[1].suspectPartition)
	for rank, want := range []failure.State{failure.Failed, failure.Unreachable} {
		ranks[rank].AwaitLink(t.Context(), 2)
		ranks[rank].expectEnd(t, 2, want)
	}
}

func TestAStoppedRankFindsItsEvictionNoticeWhenItResumes(t *testing.T) {
	ranks := openRanks(t, 2)
	running, stopped := ranks[0], ranks[1]
	running.start(t)
	running.await(t, "the silent peer is evicted", func() bool {
		running.Connect(1)
		running.Tick()
		return running.Peers.State(1) != failure.Alive
	})
	running.expectEnd(t, 1, failure.Failed)
	running.stop()
	stopped.start(t)
	stopped.expectEnd(t, 1, failure.Failed)
}

func TestARankThatNeverPollsIsKeptAliveByItsBanner(t *testing.T) {
	r := startRanks(t, 2)[0]
	r.awaitConnection(t, 1)
	r.await(t, "it probes the quiet peer", func() bool {
		r.Tick()
		return r.links[1].probe != nil
	})
	r.await(t, "the probe is answered", func() bool { return r.IsRunning(1) })
	r.withLock(func() {
		r.Tick()
		if silence := r.links[1].silentTicks; silence != 0 || !slices.Contains(r.connected, r.links[1]) {
			t.Errorf("after a banner, the peer counts as silent for %d ticks", silence)
		}
	})
}
