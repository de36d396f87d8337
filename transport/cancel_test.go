package transport

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"
)

// neverStalls keeps a slow machine from making a paused peer count as stalled.
func neverStalls(job []*Endpoint) {
	for _, e := range job {
		e.stallLimit = time.Hour
	}
}

// flush writes what a rank's networks have gathered, while the test keeps that rank's lock.
func flush(e *Endpoint) {
	for _, network := range e.engine.Links.Networks {
		network.Flush()
	}
}

// awaitBlocked returns once a caller sleeps on an operation.
func awaitBlocked(r Request) {
	for blocked := false; !blocked; runtime.Gosched() {
		r.endpoint.engine.Lock()
		blocked = len(r.handle.Op.Waiters) > 0 || r.handle.IsDone()
		r.endpoint.engine.Unlock()
	}
}

// awaitUnexpected returns once a message from rank 0 is in the unexpected queue, and so is all that lay in the rings.
// A probe alone may leave its message in a ring.
func awaitUnexpected(t *testing.T, c *Channel) {
	t.Helper()
	if _, err := c.Probe(testContext(t), 1, 0, 0); err != nil {
		t.Fatal(err)
	}
	c.engine.Lock()
	c.engine.PollOnce()
	c.engine.Unlock()
}

// endContext does to a request what a blocking call does when its context ends, and returns that call's error.
func endContext(r Request) <-chan error {
	result := make(chan error, 1)
	go func() {
		r.endpoint.engine.Lock()
		defer r.endpoint.engine.Unlock()
		_, err := r.endpoint.withdraw(r, context.DeadlineExceeded)
		result <- err
	}()
	return result
}

func TestASendFailsIfItsReceiverGivesUpAtTheSameMoment(t *testing.T) {
	const rendezvousSize = 4 << 10 // more than the sender's credit, and too little to be fetched
	for _, nodes := range []string{"aa", "ab"} {
		job := openJob(t, nodes, func(c *Config) { c.RecvBudget = rendezvousSize })
		neverStalls(job)
		from, to, receiver := job[0].World().Channel(0), job[1].World().Channel(0), job[1]
		sending := from.Isend(Buffer{Bytes: make([]byte, rendezvousSize), Elem: 1}, 1, 0, Synchronous)
		awaitUnexpected(t, to)

		// The receiver sends its CTS, and is paused before it sees the data.
		receiver.engine.Lock()
		op := to.startRecv(Buffer{Bytes: make([]byte, rendezvousSize), Elem: 1}, nil, 0, 0)
		flush(receiver)
		sent := endContext(sending)
		awaitBlocked(sending)
		receiver.engine.Machine.Withdraw(op, ErrCut)
		receiver.engine.Unlock()

		if err := <-sent; !errors.Is(err, ErrCut) {
			t.Errorf("on nodes %s, the message is lost, and Send gave %v", nodes, err)
		}
	}
}

// pausedTransfer starts a large message, and returns with its receive matched and the lock of one end held.
func pausedTransfer(t *testing.T, nodes string, paused int) (job []*Endpoint, running, held Request) {
	job = openJob(t, nodes, nil)
	from, to := job[0].World().Channel(0), job[1].World().Channel(0)
	sending := from.Isend(Buffer{Bytes: make([]byte, 8<<20), Elem: 1}, 1, 0, Standard)
	awaitUnexpected(t, to)
	job[paused].engine.Lock()
	room := Buffer{Bytes: make([]byte, 8<<20), Elem: 1}
	if paused == 0 {
		return job, to.Irecv(room, 0, 0), sending
	}
	receiving := job[1].request(to.startRecv(room, nil, 0, 0))
	flush(job[1])
	return job, sending, receiving
}

func TestAMatchedMessageOutlivesItsContextUnlessThePeerStalls(t *testing.T) {
	for _, nodes := range []string{"aa", "ab"} {
		for paused, name := range []string{"sender", "receiver"} {
			t.Run(nodes+", slow "+name, func(t *testing.T) {
				job, running, other := pausedTransfer(t, nodes, paused)
				neverStalls(job)
				result := endContext(running)
				awaitBlocked(running)
				job[paused].engine.Unlock()
				_, otherErr := other.Wait(testContext(t))
				if err := <-result; err != nil || otherErr != nil {
					t.Errorf("the call gave %v, and its peer %v", err, otherErr)
				}
			})
		}
		t.Run(nodes+", stalled sender", func(t *testing.T) {
			job, receiving, sending := pausedTransfer(t, nodes, 0)
			job[1].stallLimit = 20 * time.Millisecond
			err := <-endContext(receiving)
			job[0].engine.Unlock()
			_, sendErr := sending.Wait(testContext(t))
			if !errors.Is(err, ErrCut) || errors.Is(err, context.DeadlineExceeded) || !errors.Is(sendErr, ErrCut) {
				t.Errorf("the receive gave %v, and the send %v", err, sendErr)
			}
		})
	}
}

// Had the message gone eagerly, only the receiver could tell whether it is lost, and the sender would have to wait for it.
func TestASmallSsendToAStalledNodeIsCut(t *testing.T) {
	job := openJob(t, "ab", nil)
	job[0].stallLimit = time.Millisecond
	from, to := job[0].World().Channel(0), job[1].World().Channel(0)
	message := func() Buffer { return Buffer{Bytes: []byte{1}, Elem: 1} }
	to.Irecv(message(), 0, 0)
	if err := from.Send(testContext(t), message(), 1, 0, Synchronous); err != nil { // brings credit
		t.Fatal(err)
	}

	job[1].engine.Lock()
	defer job[1].engine.Unlock()
	select {
	case err := <-endContext(from.Isend(message(), 1, 0, Synchronous)):
		if !errors.Is(err, ErrCut) {
			t.Errorf("the send gave %v, want ErrCut", err)
		}
	case <-testContext(t).Done():
		t.Error("the send still waits for its stalled receiver")
	}
}
