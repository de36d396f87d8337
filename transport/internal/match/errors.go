package match

import (
	"errors"
	"fmt"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// These errors say why an operation did not succeed. Package transport documents them for users.
var (
	ErrCancelled = errors.New("the operation was cancelled")
	ErrCut       = errors.New("the message was cut off, and is lost")
	ErrClosed    = errors.New("the communicator is closed")
)

// RankFailedError reports that an operation needs a rank that is dead.
type RankFailedError struct {
	Rank   int    // in the communicator of the operation
	Reason string // how the failure was detected; may be empty
}

func (e *RankFailedError) Error() string {
	if e.Reason != "" {
		return fmt.Sprintf("rank %d has failed: %s", e.Rank, e.Reason)
	}
	return fmt.Sprintf("rank %d has failed", e.Rank)
}

// RankLeftError reports that an operation waits for a rank that is alive but will never take part.
type RankLeftError struct {
	Rank int // in the communicator of the operation
}

func (e *RankLeftError) Error() string {
	return fmt.Sprintf("rank %d will never take part: it has finalized, closed the communicator or given up a collective on it", e.Rank)
}

// TruncatedError reports a message longer than the buffer of its receive. The message is consumed.
type TruncatedError struct {
	Source, Tag     int
	Count, Capacity int // elements in the message, and room in the buffer
}

func (e *TruncatedError) Error() string {
	return fmt.Sprintf("the message from rank %d with tag %d has %d elements, but the buffer holds %d: use a longer one, or RecvNew",
		e.Source, e.Tag, e.Count, e.Capacity)
}

// ElementSizeError reports a message whose elements differ in size from the receive's. The message is consumed.
type ElementSizeError struct {
	Source, Tag    int
	Sent, Expected int // bytes in one element
}

func (e *ElementSizeError) Error() string {
	return fmt.Sprintf("the message from rank %d with tag %d has elements of %d bytes, not %d: use the same type on both sides",
		e.Source, e.Tag, e.Sent, e.Expected)
}

// ElementTypeError reports a message whose elements have the same size as the receive's but a different layout, or
// an encoded value that was received as a slice. The message is consumed.
type ElementTypeError struct {
	Source, Tag    int
	Sent, Expected string // such as "float64" or "[2]int32"
}

func (e *ElementTypeError) Error() string {
	if e.Sent == elem.Value.String() {
		return fmt.Sprintf("the message from rank %d with tag %d is a value, not a slice of %s: receive it with RecvValue", e.Source, e.Tag, e.Expected)
	}
	return fmt.Sprintf("the message from rank %d with tag %d has elements of %s, not %s: use the same type on both sides",
		e.Source, e.Tag, e.Sent, e.Expected)
}

// datatypeMismatch returns the error for a message whose datatype is not the receive's.
func datatypeMismatch(source, tag int, sent, expected elem.Datatype) error {
	if sent.Size() != expected.Size() && sent != elem.Value && expected != elem.Value {
		return &ElementSizeError{Source: source, Tag: tag, Sent: sent.Size(), Expected: expected.Size()}
	}
	return &ElementTypeError{Source: source, Tag: tag, Sent: sent.String(), Expected: expected.String()}
}

func protocolError(f *Frame, problem string) error {
	return fmt.Errorf("protocol error: %s in frame %+v", problem, *f)
}
