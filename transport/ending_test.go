package transport

import (
	"errors"
	"slices"
	"testing"
	"time"
)

func TestARankThatWasGivenUpCanStillSendToItself(t *testing.T) {
	job := openJob(t, "ab", nil)
	outcast := job[1]
	outcast.lock()
	meshOwner{outcast}.Heard(outcast.rank)
	outcast.unlock()
	awaitFailure(t, outcast, 0, 0)
	for _, length := range []int{0, 1000, 1 << 20} {
		pass(t, outcast, outcast, length)
	}
}

func TestADeathLeavesNoSilentGapInAStream(t *testing.T) {
	const long, lost = 1 << 20, -1 // a long message stays with its sender
	for source, want := range map[int][]int{0: {1, lost, 2, lost, 3}, AnySource: {1, lost, 2, 3}} {
		for _, nodes := range []string{"aaa", "abb"} {
			job := openJob(t, nodes, nil)
			from, to := job[0].World().Channel(0), job[1].World().Channel(0)
			pass(t, job[0], job[1], 1)
			for _, length := range []int{1, long, 2, long, 3} {
				from.Isend(Buffer{Bytes: make([]byte, length), Elem: 1}, 1, 0, Standard)
			}
			from.Isend(Buffer{Elem: 1}, 1, 1, Standard)
			if _, err := to.Recv(patient(t), Buffer{Elem: 1}, 0, 1); err != nil {
				t.Fatal(err)
			}
			_ = job[0].Close()
			if _, err := to.Recv(patient(t), Buffer{Elem: 1}, 0, 1); err == nil {
				t.Fatal("a message came twice")
			}
			var got []int
			for range want {
				status, err := to.Recv(patient(t), Buffer{Bytes: make([]byte, long), Elem: 1}, source, 0)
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
	pass(t, job[1], job[0], 1)
	if err := job[1].Leave(); err != nil {
		t.Fatal(err)
	}
	pass(t, job[2], job[0], 1)
}

func TestACallThatWasTurnedAwayIsNotLeftWaitingForARankThatEnds(t *testing.T) {
	job := openJob(t, "abcd", nil)
	job[2].lock()
	job[2].mesh.Drop(0)
	job[2].unlock()
	// No news of a rank that leaves is passed on, so only another call can show it.
	defer time.AfterFunc(200*time.Millisecond, func() { _ = job[2].Leave() }).Stop()
	awaitFailure(t, job[0], 2, 2)
}
