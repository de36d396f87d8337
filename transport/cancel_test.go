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
		time.Sleep(2 * cutAfter)
		receiver.machine.Withdraw(op, ErrCut)
		receiver.unlock()

		if err := <-sent; !errors.Is(err, ErrCut) && time.Since(start) < cancelPatience {
			t.Errorf("on nodes %s, the message is lost, and Send gave %v", nodes, err)
		}
	}
}
