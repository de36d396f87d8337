package comm

import (
	"context"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/transport"
)

// Status describes a message: the rank that is its Source, its Tag, and its Count of elements.
// ProbeAny and IprobeAny also give the Datatype of those elements, which is zero in the status of any other call.
type Status = transport.Status

// Request is a send, receive or collective under way, with the methods Wait, Test, Done and Cancel. It is a small value,
// and the zero one is inactive. Its outcome can be taken once; after that it and its copies give ErrStaleRequest.
type Request = transport.Request

func typedBuffer[T any](buf []T, datatype elem.Datatype) transport.Buffer {
	return transport.Buffer{Bytes: elem.Bytes(buf), Elem: int(datatype)}
}

// bufferOf is for the library's own element types, which hold no pointers.
func bufferOf[T any](buf []T) transport.Buffer {
	datatype, _ := elem.DatatypeOf[T]() // the transport refuses the datatype that comes with an error
	return typedBuffer(buf, datatype)
}

// Send sends buf to rank dst. It returns when buf may be used again, which may not be before dst receives it.
// Messages from one rank to another do not overtake each other.
func Send[T any](ctx context.Context, c *Comm, buf []T, dst, tag int) error {
	datatype, err := elem.DatatypeOf[T]()
	if err != nil {
		return err
	}
	race.ReadBuffer(elem.Bytes(buf))
	return c.messages.Send(ctx, typedBuffer(buf, datatype), dst, tag, transport.Standard)
}

// Ssend is a Send that returns only after dst has begun to receive the message.
func Ssend[T any](ctx context.Context, c *Comm, buf []T, dst, tag int) error {
	datatype, err := elem.DatatypeOf[T]()
	if err != nil {
		return err
	}
	race.ReadBuffer(elem.Bytes(buf))
	return c.messages.Send(ctx, typedBuffer(buf, datatype), dst, tag, transport.Synchronous)
}

// Isend starts a Send. Leave buf alone until the request's outcome is taken, or it is cancelled.
func Isend[T any](c *Comm, buf []T, dst, tag int) Request {
	datatype, err := elem.DatatypeOf[T]()
	if err != nil {
		return c.group.FailedRequest(err)
	}
	return c.messages.Isend(typedBuffer(buf, datatype), dst, tag, transport.Standard)
}

// Issend starts an Ssend. Leave buf alone until the request's outcome is taken, or it is cancelled.
func Issend[T any](c *Comm, buf []T, dst, tag int) Request {
	datatype, err := elem.DatatypeOf[T]()
	if err != nil {
		return c.group.FailedRequest(err)
	}
	return c.messages.Isend(typedBuffer(buf, datatype), dst, tag, transport.Synchronous)
}

// Recv receives the earliest message from src with a tag; either may be a wildcard. It may be shorter than buf.
func Recv[T any](ctx context.Context, c *Comm, buf []T, src, tag int) (Status, error) {
	if mappings.IsReadOnly(elem.Bytes(buf)) {
		return Status{}, mappings.ErrReadOnly
	}
	datatype, err := elem.DatatypeOf[T]()
	if err != nil {
		return Status{}, err
	}
	status, err := c.messages.Recv(ctx, typedBuffer(buf, datatype), src, tag)
	raceWriteReceived(buf, status, err)
	return status, err
}

// raceWriteReceived shows the race detector what a receive has written, since the kernel may have made the copy.
func raceWriteReceived[T any](buf []T, status Status, err error) {
	if race.Enabled && err == nil {
		race.WriteBuffer(elem.Bytes(buf[:status.Count]))
	}
}

// Irecv starts a Recv. Leave buf alone until the request's outcome is taken, or it is cancelled.
func Irecv[T any](c *Comm, buf []T, src, tag int) Request {
	if mappings.IsReadOnly(elem.Bytes(buf)) {
		return c.group.FailedRequest(mappings.ErrReadOnly)
	}
	datatype, err := elem.DatatypeOf[T]()
	if err != nil {
		return c.group.FailedRequest(err)
	}
	return c.messages.Irecv(typedBuffer(buf, datatype), src, tag)
}

// RecvNew is Recv into a new slice of the message's length. Unlike Probe and then Recv,
// it cannot lose the message to another goroutine in between.
func RecvNew[T any](ctx context.Context, c *Comm, src, tag int) ([]T, Status, error) {
	return recvNew[T](ctx, c.messages, src, tag)
}

func recvNew[T any](ctx context.Context, channel *transport.Channel, src, tag int) ([]T, Status, error) {
	datatype, err := elem.DatatypeOf[T]()
	if err != nil {
		return nil, Status{}, err
	}
	var buf []T
	status, err := channel.RecvNew(ctx, int(datatype), func(size int) []byte {
		buf = elem.MakeUninitialized[T](size / elem.Size[T]())
		return elem.Bytes(buf)
	}, src, tag)
	if err != nil {
		return nil, status, err
	}
	return buf, status, nil
}

// Sendrecv sends one message and receives another, without the deadlock that two Sends facing each other risk.
// If the buffers overlap, it sends from a copy. It returns the status of the receive.
func Sendrecv[T any](ctx context.Context, c *Comm, send []T, dst, sendTag int, recv []T, src, recvTag int) (Status, error) {
	if mappings.IsReadOnly(elem.Bytes(recv)) {
		return Status{}, mappings.ErrReadOnly
	}
	datatype, err := elem.DatatypeOf[T]()
	if err != nil {
		return Status{}, err
	}
	race.ReadBuffer(elem.Bytes(send))
	if elem.Overlap(elem.Bytes(send), elem.Bytes(recv)) {
		send = slices.Clone(send)
	}
	status, err := c.messages.Sendrecv(ctx, typedBuffer(send, datatype), dst, sendTag, typedBuffer(recv, datatype), src, recvTag)
	raceWriteReceived(recv, status, err)
	return status, err
}

// Probe waits until Recv would find a message, and describes it without receiving it.
// It fails if the message's elements are not the size of a T: see [Comm.ProbeAny].
func Probe[T any](ctx context.Context, c *Comm, src, tag int) (Status, error) {
	datatype, err := elem.DatatypeOf[T]()
	if err != nil {
		return Status{}, err
	}
	return c.messages.Probe(ctx, int(datatype), src, tag)
}

// Iprobe is Probe without the wait. It reports whether there is a message. Repeated, it finds every one that was sent.
func Iprobe[T any](c *Comm, src, tag int) (Status, bool, error) {
	datatype, err := elem.DatatypeOf[T]()
	if err != nil {
		return Status{}, false, err
	}
	return c.messages.Iprobe(int(datatype), src, tag)
}

// WaitAll waits for all of the requests, even after one has failed, zeroes them and joins their errors.
// If ctx ends, those that have not finished stay active.
func WaitAll(ctx context.Context, reqs []Request) error { return transport.WaitAll(ctx, reqs) }

// WaitAny waits for one of the requests, zeroes it and returns its index, also if it has failed. It is fair:
// it takes the one that finished first. The index is -1 if none is active, or if ctx ends.
func WaitAny(ctx context.Context, reqs []Request) (int, Status, error) {
	return transport.WaitAny(ctx, reqs)
}

// TestAll is WaitAll if all of the requests have finished. Otherwise it reports false, and changes nothing.
func TestAll(reqs []Request) (bool, error) { return transport.TestAll(reqs) }

// TestAny is WaitAny without the wait. It reports true if a request has finished, or none is active.
func TestAny(reqs []Request) (int, Status, bool, error) { return transport.TestAny(reqs) }
