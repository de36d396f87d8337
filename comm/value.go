package comm

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/onecopy-hpc/onecopy/internal/codec"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport"
)

// ValueError reports a value that cannot travel whole, or a message that cannot be decoded. It has the value's Type,
// the Path of the part that is at fault, such as "Jobs[3].Done", and the Reason, which gives a remedy.
type ValueError = codec.Error

// ValueTypeError reports a message that does not hold a value of the receiver's type, with its Source, and the types
// Sent and Expected. The message is consumed.
type ValueTypeError = codec.TypeError

// RegisterType lets a value hold a T in an interface, and also pointers to T, and slices and maps of T. Call it on every
// rank before the first such value is sent. Numbers, strings, booleans, time.Time and time.Duration need no registration.
func RegisterType[T any]() error { return codec.Register[T]() }

// SendValue is Send for one value, which may hold strings, slices, maps, pointers and interfaces. RecvValue returns a deep
// copy, with unexported fields, and with the same cycles and sharing among its pointers and maps.
//
// If the value cannot travel whole, or takes more than 1 GiB, nothing is sent and the error is a *ValueError.
// A field with the tag onecopy:"-" is left out, and arrives as zero.
func SendValue[T any](ctx context.Context, c *Comm, v T, dst, tag int) error {
	message, err := codec.Encode(&v)
	if err != nil {
		return err
	}
	defer message.Release()
	return c.messages.Send(ctx, typedBuffer(message.Bytes, elem.Value), dst, tag, transport.Standard)
}

// RecvValue is Recv for a message of SendValue. The sender's T must have the same name and fields, or the error is a
// *ValueTypeError. The Count in the status is the message's size in bytes. From ProcNull, it returns the zero value.
func RecvValue[T any](ctx context.Context, c *Comm, src, tag int) (T, Status, error) {
	var v T
	if err := codec.Check[T](); err != nil {
		return v, Status{}, err
	}
	var message *codec.Buffer
	status, err := c.messages.RecvNew(ctx, int(elem.Value), func(bytes int) []byte {
		if bytes > codec.MaxSize {
			return nil
		}
		message = codec.NewBuffer(bytes)
		return message.Bytes
	}, src, tag)
	defer message.Release()
	switch {
	case err != nil:
		err = valueReceiveError[T](err)
	case src == ProcNull:
	case status.Count == 0: // an empty message matches every datatype
		err = &ValueTypeError{Source: status.Source, Sent: "an empty slice", Expected: reflect.TypeFor[T]().String()}
	default:
		err = codec.Decode(message.Bytes, status.Source, &v)
	}
	return v, status, err
}

// valueReceiveError restates the errors of the transport that speak of elements.
func valueReceiveError[T any](err error) error {
	if slice, is := errors.AsType[*ElementTypeError](err); is {
		return &ValueTypeError{Source: slice.Source, Sent: "a slice of " + slice.Sent, Expected: reflect.TypeFor[T]().String()}
	}
	if long, is := errors.AsType[*TruncatedError](err); is {
		return oversizeError[T](long.Source, long.Count)
	}
	return err
}

func oversizeError[T any](source, bytes int) error {
	reason := fmt.Sprintf("rank %d announced %d bytes, and the limit is %s", source, bytes, size.Format(codec.MaxSize))
	return &ValueError{Type: reflect.TypeFor[T]().String(), Reason: reason}
}
