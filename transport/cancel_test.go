package transport

import (
	"context"
	"errors"
	"testing"
	"time"
)

func TestASendFailsIfItsReceiverGivesUpAtTheSameMoment(t *testing.T) {
	for _, nodes := range []string{"aa", "ab"} {
		job := openJob(t, nodes, nil)
		from, to, receiver := job[0].World().Channel(0), job[1].World().Channel(0), job[1]
		ctx, cancel := context.WithCancel(patient(t))
		sent := make(chan error)
		go func() { sent <- from.Send(ctx, Buffer{Bytes: []byte{1}, Elem: 1}, 1, 0, Synchronous) }()
		if _, err := to.Probe(patient(t), 1, 0, 0); err != nil {
			t.Fatal(err)
		}

		// The receiver accepts the message, and is held up before it sees the data.
		receiver.lock()
		op := to.startRecv(Buffer{Bytes: []byte{0}, Elem: 1}, nil, 0, 0)
		if receiver.mesh != nil {
			receiver.flush()
		}
		start := time.Now()
		cancel()
		time.Sleep(stallLimit / 10)
		receiver.machine.Withdraw(op, ErrCut)
		receiver.unlock()

		if err := <-sent; !errors.Is(err, ErrCut) && time.Since(start) < stallLimit {
			t.Errorf("on nodes %s, the message is lost, and Send gave %v", nodes, err)
		}
	}
}

// pausedTransfer starts a long message, and returns with its receive matched and the lock of one end held.
func pausedTransfer(t *testing.T, nodes string, paused int) (job []*Endpoint, running, held Request) {
	job = openJob(t, nodes, nil)
	from, to := job[0].World().Channel(0), job[1].World().Channel(0)
	sending := from.Isend(Buffer{Bytes: make([]byte, 8<<20), Elem: 1}, 1, 0, Standard)
	if _, err := to.Probe(patient(t), 1, 0, 0); err != nil {
		t.Fatal(err)
	}
	job[paused].lock()
	room := Buffer{Bytes: make([]byte, 8<<20), Elem: 1}
	if paused == 0 {
		return job, to.Irecv(room, 0, 0), sending
	}
	receiving := job[1].request(to.startRecv(room, nil, 0, 0))
	if job[1].mesh != nil {
		job[1].flush()
	}
	return job, sending, receiving
}

// endContext does to a request what a blocking call does when its context ends.
func endContext(r Request) error {
	r.endpoint.lock()
	defer r.endpoint.unlock()
	_, err := r.endpoint.giveUp(r, context.DeadlineExceeded)
	return err
}

func TestAMatchedMessageOutlivesItsContextUnlessThePeerStalls(t *testing.T) {
	for _, nodes := range []string{"aa", "ab"} {
		for paused, name := range []string{"sender", "receiver"} {
			t.Run(nodes+", slow "+name, func(t *testing.T) {
				t.Parallel()
				job, running, other := pausedTransfer(t, nodes, paused)
				start := time.Now()
				time.AfterFunc(stallLimit/5, job[paused].unlock)
				err := endContext(running)
				if err != nil && time.Since(start) < stallLimit {
					t.Errorf("the call gave %v", err)
				}
				if _, otherErr := other.Wait(patient(t)); !errors.Is(err, otherErr) {
					t.Errorf("the call gave %v, and its peer %v", err, otherErr)
				}
			})
		}
		t.Run(nodes+", stalled sender", func(t *testing.T) {
			t.Parallel()
			job, receiving, sending := pausedTransfer(t, nodes, 0)
			err := endContext(receiving)
			job[0].unlock()
			_, sendErr := sending.Wait(patient(t))
			if !errors.Is(err, ErrCut) || errors.Is(err, context.DeadlineExceeded) || !errors.Is(sendErr, ErrCut) {
				t.Errorf("the receive gave %v, and the send %v", err, sendErr)
			}
		})
	}
}
