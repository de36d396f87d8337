package transport

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/lane"
)

func bytesOf(data []byte) Buffer { return Buffer{Bytes: data, Elem: 1} }

func TestAReceiverFetchesALargeMessageWhileItsSenderDoesNotRun(t *testing.T) {
	job := openJob(t, "aa", nil)
	for _, length := range []int{100_000, 3 << 20} {
		sent, got := bytes.Repeat([]byte{7}, length), make([]byte, length)
		sending := job[0].World().Channel(0).Isend(bytesOf(sent), 1, 0, Standard)
		job[0].engine.Lock()
		_, err := job[1].World().Channel(0).Recv(testContext(t), bytesOf(got), 0, 0)
		job[0].engine.Unlock()
		cancelled := sending.Cancel()
		if _, sendErr := sending.Wait(testContext(t)); err != nil || sendErr != nil || cancelled || !bytes.Equal(sent, got) {
			t.Errorf("%d bytes: the receive gave %v, the send %v, and Cancel %v", length, err, sendErr, cancelled)
		}
	}
}

// The receiver has seen the RTS, and matches it before it sees the Abort that follows.
func TestABufferThatWasWithdrawnIsNotFetched(t *testing.T) {
	job := openJob(t, "aa", nil)
	from, to := job[0].World().Channel(0), job[1].World().Channel(0)
	sent := make([]byte, 100_000)
	from.Isend(bytesOf(sent), 1, 0, Standard)
	awaitUnexpected(t, to)
	job[1].engine.Lock()
	from.Close()
	receiving := job[1].request(to.startRecv(bytesOf(make([]byte, len(sent))), nil, 0, 0))
	job[1].engine.Unlock()
	if _, err := receiving.Wait(testContext(t)); !errors.Is(err, ErrCut) {
		t.Errorf("the receive gave %v", err)
	}
}

func TestASendThatHasBeenFetchedSucceedsThoughItIsWithdrawn(t *testing.T) {
	job := openJob(t, "aa", nil)
	sending := job[0].World().Channel(0).Isend(bytesOf(make([]byte, 100_000)), 1, 0, Standard)
	job[0].engine.Lock()
	_, err := job[1].World().Channel(0).Recv(testContext(t), bytesOf(make([]byte, 100_000)), 0, 0)
	job[0].engine.Machine.Withdraw(sending.handle.Op, ErrCut)
	job[0].engine.Unlock()
	if _, sendErr := sending.Wait(testContext(t)); err != nil || sendErr != nil {
		t.Errorf("the receive gave %v, and the send %v", err, sendErr)
	}
}

func sendBuffered(e *Endpoint, data []byte, ranks ...int) bool {
	return (*groupInternals)(e.World()).SendBuffered(0, bytesOf(data), ranks, 0, false)
}

// fillSendBuffer sends buffered messages to a rank until the buffer is full, and returns how many it has taken.
func fillSendBuffer(e *Endpoint, rank int) (sent int) {
	for sendBuffered(e, make([]byte, lane.MaxBuffered), rank) {
		sent++
	}
	return sent
}

func TestBufferedMessagesArriveWholeAndInOrderAsTheBufferWraps(t *testing.T) {
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	job := openJob(t, "aaa", nil)
	noise := make([]byte, 2*lane.MaxBuffered)
	_, _ = source.Read(noise)
	var unread [3][][]byte
	for sent := 0; sent < 100; {
		data := noise[random.IntN(lane.MaxBuffered):][:1+random.IntN(lane.MaxBuffered)]
		if sendBuffered(job[0], data, 1, 2) {
			unread[1] = append(unread[1], data)
			unread[2] = append(unread[2], data)
			sent++
		} else if rank := 1 + random.IntN(2); len(unread[rank]) > 0 {
			got := make([]byte, lane.MaxBuffered)
			status, err := job[rank].World().Channel(0).Recv(testContext(t), bytesOf(got), 0, 0)
			if err != nil || !bytes.Equal(got[:status.Count], unread[rank][0]) {
				t.Fatalf("rank %d got %d bytes of %d, or other bytes: %v", rank, status.Count, len(unread[rank][0]), err)
			}
			unread[rank] = unread[rank][1:]
		} else if len(unread[1])+len(unread[2]) == 0 {
			t.Fatal("an empty buffer refuses a message")
		}
	}
}

func TestABufferedMessageOutlivesItsSender(t *testing.T) {
	job := openJob(t, "aa", nil)
	sendBuffered(job[0], []byte("kept"), 1)
	_ = job[0].Close()
	awaitFailure(t, job[1], 0, 0)
	got := make([]byte, 4)
	if _, err := job[1].World().Channel(0).Recv(testContext(t), bytesOf(got), 0, 0); err != nil || string(got) != "kept" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestTheSendBufferIsFreedHoweverAMessageEnds(t *testing.T) {
	for name, end := range map[string]func(job []*Endpoint, messages int){
		"truncated": func(job []*Endpoint, messages int) {
			for range messages {
				_, _ = job[1].World().Channel(0).Recv(testContext(t), bytesOf(nil), 0, 0)
			}
		},
		"queued on a channel that closes": func(job []*Endpoint, _ int) {
			awaitUnexpected(t, job[1].World().Channel(0))
			job[1].World().Channel(0).Close()
		},
		"its receiver dies": func(job []*Endpoint, _ int) { _ = job[1].Close() },
	} {
		job := openJob(t, "aaa", nil)
		messages := fillSendBuffer(job[0], 1)
		end(job, messages)
		if again := fillSendBuffer(job[0], 2); messages != 4 || again != 4 {
			t.Errorf("%s: the buffer took %d messages, and then %d", name, messages, again)
		}
	}
}

func TestTheSendBufferIsFreedOfMessagesToAClosedChannel(t *testing.T) {
	job := openJob(t, "aa", nil)
	job[1].World().Channel(0).Close()
	for sent := range 8 {
		if !sendBuffered(job[0], make([]byte, lane.MaxBuffered), 1) {
			t.Fatalf("message %d is refused", sent)
		}
		_, _, _ = job[1].World().Channel(1).Iprobe(1, 0, 0)
	}
}

func TestABufferedMessageNeedsCreditAndALocalReceiver(t *testing.T) {
	if job := openJob(t, "aab", nil); sendBuffered(job[0], []byte{1}, 1, 2) {
		t.Error("a message to another node is buffered")
	}
	if job := openJob(t, "aa", func(c *Config) { c.RecvBudget = 0 }); sendBuffered(job[0], []byte{1}, 1) {
		t.Error("a message is buffered at a budget of 0")
	}
}

func TestTheFetchOfAnIrecvHappensWithoutAWait(t *testing.T) {
	job := openJob(t, "aa", nil)
	sent, got := bytes.Repeat([]byte{7}, 100_000), make([]byte, 100_000)
	sending, to := job[0].World().Channel(0).Isend(bytesOf(sent), 1, 0, Standard), job[1].World().Channel(0)
	if _, err := to.Probe(testContext(t), 1, 0, 0); err != nil {
		t.Fatal(err)
	}
	receiving := to.Irecv(bytesOf(got), 0, 0)
	_, sendErr := sending.Wait(testContext(t))
	if _, done, err := receiving.Test(); !done || err != nil || sendErr != nil || !bytes.Equal(sent, got) {
		t.Errorf("the send gave %v, and the receive %v, %v", sendErr, done, err)
	}
}

// The first message takes several slots, and the second is whole before all of those have been delivered.
func TestAWildcardReceiveGetsWhatAWildcardProbeHasFound(t *testing.T) {
	job := openJob(t, "aaa", nil)
	to := job[0].World().Channel(0)
	job[0].World().Channel(1).Irecv(bytesOf(nil), 2, 0)
	job[0].engine.Lock()
	job[1].World().Channel(0).Isend(bytesOf(make([]byte, 20_000)), 0, 1, Standard)
	job[2].World().Channel(0).Isend(bytesOf(make([]byte, 8)), 0, 2, Standard)
	var probed Status
	found := to.probeFastPath(1, AnySource, AnyTag, false, &probed)
	job[0].engine.Node.DeliverExpected(2)
	job[0].engine.Unlock()
	got, err := to.Recv(testContext(t), bytesOf(make([]byte, 20_000)), AnySource, AnyTag)
	if err != nil || found && got != probed {
		t.Errorf("the probe found %+v, and the receive got %+v, %v", probed, got, err)
	}
}
