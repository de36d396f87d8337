package comm

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// Datatype is the type of a message's elements, as [Comm.ProbeAny] reports it. Two datatypes are equal if a receive of
// one accepts a message of the other. Its method Size gives the bytes in one element, and String describes the type.
type Datatype = elem.Datatype

// ValueDatatype is the datatype of a message from [SendValue], whose elements are the bytes of the encoded value.
const ValueDatatype Datatype = elem.Value

// DatatypeOf returns the datatype of messages with elements of type T.
// If T cannot be an element type, it returns the zero Datatype, which no message has.
func DatatypeOf[T any]() Datatype {
	datatype, _ := elem.DatatypeOf[T]()
	return datatype
}

// ProbeAny is [Probe] for a message of any type. The status has the message's Datatype, and its Count is in elements of
// that type. Compare the Datatype with [DatatypeOf] and [ValueDatatype] to choose the receive.
func (c *Comm) ProbeAny(ctx context.Context, src, tag int) (Status, error) {
	return c.messages.Probe(ctx, int(elem.Any), src, tag)
}

// IprobeAny is ProbeAny without the wait. It reports whether there is a message. Repeated, it finds every one that was sent.
func (c *Comm) IprobeAny(src, tag int) (Status, bool, error) {
	return c.messages.Iprobe(int(elem.Any), src, tag)
}
