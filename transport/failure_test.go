package transport

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	"github.com/onecopy-hpc/onecopy/transport/internal/join"
)

// record sets a peer's state as if a rank had found it out.
func record(e *Endpoint, peer int, state failure.State) {
	e.engine.Lock()
	defer e.engine.Unlock()
	e.engine.Detector.Record(peer, state, "the test says so")
}

func awaitEviction(t *testing.T, e *Endpoint) {
	t.Helper()
	if _, err := e.World().Channel(0).Recv(testContext(t), Buffer{Elem: 1}, e.config.Rank, 99); !errors.Is(err, ErrEvicted) {
		t.Fatalf("rank %d got %v; want its eviction", e.config.Rank, err)
	}
}

func TestEveryCallOfAnEvictedRankFails(t *testing.T) {
	for _, nodes := range []string{"aaa", "abb", "abc"} {
		job := openJob(t, nodes, nil)
		evicted, channel := job[1], job[1].World().Channel(0)
		open := channel.Irecv(Buffer{Elem: 1}, 2, 0)
		record(job[0], 1, failure.Failed)
		awaitEviction(t, evicted)
		_, waitErr := open.Wait(testContext(t))
		_, recvErr := channel.Recv(testContext(t), Buffer{Elem: 1}, AnySource, 0)
		_, _, probeErr := channel.Iprobe(1, 0, 0)
		errs := []error{waitErr, recvErr, probeErr, (*groupInternals)(evicted.World()).AwaitMajority(testContext(t))}
		for dst := range job {
			errs = append(errs, channel.Send(testContext(t), Buffer{Elem: 1}, dst, 0, Standard))
		}
		for i, err := range append(errs, evicted.Leave()) {
			if _, blames := errors.AsType[*RankFailedError](err); blames || !errors.Is(err, ErrEvicted) {
				t.Errorf("on nodes %s, call %d gave %v", nodes, i, err)
			}
		}
		awaitFailure(t, job[2], 1, 1)
		sendAndCheck(t, job[0], job[2], 1)
	}
}

// openRing opens a job with a node for each rank, and returns a function that breaks the connection
// which a rank has accepted from the one before it.
func openRing(t *testing.T, nodes string) (job []*Endpoint, breakInto func(rank int)) {
	var ports []uint16
	job = openJob(t, nodes, func(c *Config) {
		if c.Rank == 0 {
			c.Exchange = editingExchange{c.Exchange, func(d *join.Directory) { ports = d.Ports }}
		}
	})
	return job, func(rank int) {
		open, err := procfs.Self()
		if err != nil {
			t.Fatal(err)
		}
		descriptors, _ := open.FileDescriptors()
		for _, fd := range descriptors {
			own, _ := unix.Getsockname(int(fd))
			_, unconnected := unix.Getpeername(int(fd))
			if at, ok := own.(*unix.SockaddrInet4); ok && unconnected == nil && at.Port == int(ports[rank]) {
				_ = unix.Shutdown(int(fd), unix.SHUT_RDWR)
			}
		}
	}
}

func TestABrokenConnectionCostsOnlyItsHigherEnd(t *testing.T) {
	job, breakInto := openRing(t, "abcde")
	breakInto(2)
	awaitEviction(t, job[2])
	survivors := slices.Delete(slices.Clone(job), 2, 3)
	for _, from := range survivors {
		awaitFailure(t, from, 2, 2)
		for _, to := range survivors {
			sendAndCheck(t, from, to, 1)
		}
	}
}

func TestARankWhoseConnectionsKeepBreakingEvictsItself(t *testing.T) {
	job, breakInto := openRing(t, "abcd")
	breakInto(1)
	awaitEviction(t, job[1])
	breakInto(0)
	awaitEviction(t, job[0])
	sendAndCheck(t, job[2], job[3], 1)
}

func TestARankWithoutTheMajorityIsEvicted(t *testing.T) {
	job := openJob(t, "aabbc", nil)
	for _, e := range job[2:] {
		e.engine.Lock() // they hear nothing
		defer e.engine.Unlock()
	}
	record(job[0], 2, failure.Unreachable)
	record(job[0], 3, failure.Unreachable)
	awaitFailure(t, job[1], 3, 3)
	record(job[0], 4, failure.Unreachable)
	awaitEviction(t, job[0])
	awaitEviction(t, job[1])
}

func TestAMajorityMustHaveAnswered(t *testing.T) {
	job := openJob(t, "abcde", nil)
	for _, e := range job[1:] {
		e.engine.Lock()
	}
	record(job[0], 1, failure.Unreachable)
	brief, cancel := context.WithTimeout(t.Context(), 3*majorityInterval)
	defer cancel()
	if err := (*groupInternals)(job[0].World()).AwaitMajority(brief); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("with two ranks of five in touch: %v", err)
	}
	for _, e := range job[1:] {
		e.engine.Unlock()
	}
	if err := (*groupInternals)(job[0].World()).AwaitMajority(testContext(t)); err != nil {
		t.Error(err)
	}
}

func TestADeathLeavesNoSilentGapInAStream(t *testing.T) {
	const long, lost = 1 << 20, -1 // a long message stays with its sender
	for source, want := range map[int][]int{0: {1, lost, 2, lost, 3}, AnySource: {1, lost, 2, 3}} {
		for _, nodes := range []string{"aaa", "abb"} {
			job := openJob(t, nodes, nil)
			from, to := job[0].World().Channel(0), job[1].World().Channel(0)
			sendAndCheck(t, job[0], job[1], 1)
			for _, length := range []int{1, long, 2, long, 3} {
				from.Isend(Buffer{Bytes: make([]byte, length), Elem: 1}, 1, 0, Standard)
			}
			from.Isend(Buffer{Elem: 1}, 1, 1, Standard)
			if _, err := to.Recv(testContext(t), Buffer{Elem: 1}, 0, 1); err != nil {
				t.Fatal(err)
			}
			_ = job[0].Close()
			if _, err := to.Recv(testContext(t), Buffer{Elem: 1}, 0, 1); err == nil {
				t.Fatal("a message came twice")
			}
			var got []int
			for range want {
				status, err := to.Recv(testContext(t), Buffer{Bytes: make([]byte, long), Elem: 1}, source, 0)
				if _, failed := errors.AsType[*RankFailedError](err); failed {
					status.Count = lost
				}
				got = append(got, status.Count)
			}
			if !slices.Equal(got, want) {
				t.Errorf("on nodes %s, source %d gave the lengths %v, not %v", nodes, source, got, want)
			}
		}
	}
}

func TestARankThatLeavesDoesNotTakeThoseThatHangUpForDead(t *testing.T) {
	job := openJob(t, "abb", nil)
	sendAndCheck(t, job[1], job[0], 1)
	if err := job[1].Leave(); err != nil {
		t.Fatal(err)
	}
	sendAndCheck(t, job[2], job[0], 1)
}

func TestARankThatHasLeftIsNotAmongTheFailed(t *testing.T) {
	for _, nodes := range []string{"aa", "ab"} {
		job := openJob(t, nodes, func(c *Config) {
			c.OnPeerError = func(peer int, dead bool) {
				if peer != 1 || dead {
					t.Errorf("on nodes %s, rank %d is blamed, and dead is %v", nodes, peer, dead)
				}
			}
		})
		job[0].World().Channel(0).Irecv(Buffer{Elem: 1}, AnySource, 1)
		if err := job[1].Leave(); err != nil {
			t.Fatal(err)
		}
		_, err := job[0].World().Channel(0).Recv(testContext(t), Buffer{Elem: 1}, 1, 0)
		if _, left := errors.AsType[*RankLeftError](err); !left {
			t.Errorf("on nodes %s, a receive gave %v", nodes, err)
		}
		for _, e := range job {
			if failed := e.World().Failed(); len(failed) > 0 {
				t.Errorf("on nodes %s, rank %d takes %v for dead", nodes, e.config.Rank, failed)
			}
		}
	}
}

func TestACallThatWasTurnedAwayIsNotLeftWaitingForARankThatEnds(t *testing.T) {
	job := openJob(t, "abcd", nil)
	job[2].engine.Lock()
	job[2].engine.Links.To(0).Drop(0)
	job[2].engine.Unlock()
	// No news of a rank that leaves is passed on, so only another call can show it.
	defer time.AfterFunc(200*time.Millisecond, func() { _ = job[2].Leave() }).Stop()
	awaitFailure(t, job[0], 2, 2)
}

// Rank 0 is in touch with only its two peers in the ring. Its word must cost none of the others their place.
func TestOnlyAMajorityEvictsAnUnreachableRank(t *testing.T) {
	job := openJob(t, "abcdefg", nil)
	for _, e := range job[1:] {
		e.engine.Lock() // they answer no call
	}
	for peer := 2; peer <= 4; peer++ {
		record(job[0], peer, failure.Unreachable)
		awaitFailure(t, job[0], peer, peer)
	}
	record(job[0], 5, failure.Unreachable)
	awaitEviction(t, job[0])
	for _, e := range job[1:] {
		e.engine.Unlock()
	}
	for _, from := range job[1:] {
		awaitFailure(t, from, 0, 0)
		for _, to := range job[1:] {
			sendAndCheck(t, from, to, 1)
		}
	}
}

func TestAnUnreachableRankIsEvictedOnceAMajorityHasAnswered(t *testing.T) {
	job := openJob(t, "abcde", nil)
	record(job[0], 2, failure.Unreachable)
	awaitEviction(t, job[2])
	awaitFailure(t, job[4], 2, 2)
}

// After an outage, each rank has given up the next, and needs the vote of the one that has given it up.
func TestRanksThatHaveGivenEachOtherUpInACycleDoNotWaitForEver(t *testing.T) {
	t.Parallel()
	job := openJob(t, "abc", func(c *Config) { c.PeerTimeout = time.Second })
	for _, e := range job {
		e.engine.Lock()
	}
	for rank, e := range job {
		e.engine.Links.Networks[0].Drop((rank + 1) % 3)
	}
	for rank, e := range job {
		for network := e.engine.Links.Networks[0]; network.Reaches((rank + 2) % 3); {
			network.Poll(new(uint64))
		}
		e.engine.Detector.Record((rank+1)%3, failure.Unreachable, "the test says so")
	}
	for _, e := range job {
		e.engine.Unlock()
	}
	for rank, e := range job {
		if err := (*groupInternals)(e.World()).AwaitMajority(testContext(t)); err != nil && !errors.Is(err, ErrEvicted) {
			t.Fatalf("rank %d: %v", rank, err)
		}
	}
}
