package comm_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
)

// probedMessage is a message whose type the receiver finds out by a probe.
type probedMessage struct {
	datatype comm.Datatype
	count    int
	send     func(tag int) comm.Request
	receive  func(comm.Status)
}

func probed[T comparable](r *rank, value T, count int) probedMessage {
	data := slices.Repeat([]T{value}, count)
	return probedMessage{
		datatype: comm.DatatypeOf[T](), count: count,
		send: func(tag int) comm.Request { return comm.Isend(r.Comm, data, r.next(), tag) },
		receive: func(status comm.Status) {
			buf := make([]T, status.Count)
			received := r.got(comm.Recv(r.ctx, r.Comm, buf, status.Source, status.Tag))
			r.check(received.Datatype == 0, "Recv gave the datatype %v", received.Datatype)
			same(r, buf, data, "the message of ", status.Datatype)
		},
	}
}

func TestProbeAnyGivesTheTypeAndCountOfEveryMessage(t *testing.T) {
	type record struct {
		ID    int32
		Value [3]float64
	}
	conform(t, 3, func(r *rank) {
		messages := []probedMessage{
			probed(r, byte(1), 5), probed(r, 2.5, short), probed(r, int64(3), long), probed(r, record{ID: 4}, 2),
			probed(r, [3]byte{5}, 7), probed(r, float32(6), 0), probed(r, 7i, 1),
		}
		_, found, err := r.IprobeAny(comm.AnySource, comm.AnyTag)
		r.check(!found && err == nil, "found a message before any was sent: %v", err)
		r.is(errorOf(r.ProbeAny(r.soon(time.Millisecond), comm.AnySource, comm.AnyTag)), context.Canceled)
		r.meet("empty")
		var sends []comm.Request
		for tag, m := range messages {
			sends = append(sends, m.send(tag))
		}
		for tag, m := range messages {
			want := comm.Status{Source: r.previous(), Tag: tag, Count: m.count, Datatype: m.datatype}
			status := r.got(r.ProbeAny(r.ctx, comm.AnySource, comm.AnyTag))
			r.check(status == want, "ProbeAny gave %+v; want %+v", status, want)
			r.until("IprobeAny finds the message", func() bool {
				status, found, err := r.IprobeAny(r.previous(), tag)
				r.check(err == nil && (!found || status == want), "IprobeAny gave %+v, %v; want %+v", status, err, want)
				return found
			})
			m.receive(status)
		}
		r.must(comm.WaitAll(r.ctx, sends))
	})
}

func TestProbeAnyTellsAValueFromBytesAndFromASubarray(t *testing.T) {
	conform(t, 2, func(r *rank) {
		if r.Rank() == 0 {
			part := comm.Subarray{Shape: []int{3, 4}, Start: []int{0, 1}, Size: []int{3, 2}}
			r.must(comm.SendValue(r.ctx, r.Comm, "text", 1, 0))
			r.must(comm.Send(r.ctx, r.Comm, []byte("text"), 1, 0))
			r.must(comm.SendSubarray(r.ctx, r.Comm, pattern(0, 12), part, 1, 0))
			return
		}
		probe := func(want comm.Datatype) int {
			status := r.got(r.ProbeAny(r.ctx, 0, 0))
			r.check(status.Datatype == want, "ProbeAny gave %v; want %v", status.Datatype, want)
			return status.Count
		}
		encoded := probe(comm.ValueDatatype)
		text, status, err := comm.RecvValue[string](r.ctx, r.Comm, 0, 0)
		r.check(err == nil && text == "text" && status.Count == encoded, "got %q, %+v, %v after a probe of %d bytes", text, status, err, encoded)
		r.got(comm.Recv(r.ctx, r.Comm, make([]byte, probe(comm.DatatypeOf[byte]())), 0, 0))
		r.check(probe(comm.DatatypeOf[int64]()) == 6, "the count of a subarray is not that of its elements")
		r.got(comm.Recv(r.ctx, r.Comm, make([]int64, 6), 0, 0))
	})
}

func TestProbeAnyFailsAsProbeDoes(t *testing.T) {
	t.Parallel()
	runIn(t, settings(0), 2, func(r *rank) {
		r.check(r.got(r.ProbeAny(r.ctx, comm.ProcNull, 0)).Source == comm.ProcNull, "ProcNull has sent something")
		r.check(errorOf(r.ProbeAny(r.ctx, r.Size(), 0)) != nil, "a rank out of range was accepted")
		if r.Rank() == 1 {
			r.die()
		}
		r.blames(errorOf(r.ProbeAny(r.ctx, 1, comm.AnyTag)), 1)
	})
}

// A rank receives messages without knowing their types beforehand.
func ExampleComm_ProbeAny() {
	err := comm.Run(func(ctx context.Context, world *comm.Comm) error {
		sends := []comm.Request{comm.Isend(world, []float64{1.5, 2.5}, 0, 7), comm.Isend(world, []byte("stop"), 0, 7)}
		for range sends {
			status, err := world.ProbeAny(ctx, comm.AnySource, comm.AnyTag)
			if err != nil {
				return err
			}
			var data any
			switch status.Datatype {
			case comm.DatatypeOf[float64]():
				data, _, err = comm.RecvNew[float64](ctx, world, status.Source, status.Tag)
			case comm.DatatypeOf[byte]():
				data, _, err = comm.RecvNew[byte](ctx, world, status.Source, status.Tag)
			default:
				err = fmt.Errorf("rank %d has sent %v", status.Source, status.Datatype)
			}
			if err != nil {
				return err
			}
			fmt.Println(status.Count, "of", status.Datatype, data)
		}
		return comm.WaitAll(ctx, sends)
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output:
	// 2 of float64 [1.5 2.5]
	// 4 of uint8 [115 116 111 112]
}
