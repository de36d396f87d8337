package comm

import (
	"github.com/onecopy-hpc/onecopy/internal/coll"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/transport"
)

var (
	// ErrClosed is the outcome of an operation on a communicator that this rank has closed.
	ErrClosed = transport.ErrClosed
	// ErrCancelled is the outcome of a request that Cancel has withdrawn.
	ErrCancelled = transport.ErrCancelled
	// ErrCut is what both ends of a message get if one gives up after they have matched: it closes the communicator,
	// or its context has ended and the other end has stalled for 2 s. A sender also gets it if its receiver stalls
	// before it has said whether they have matched. It never matches the error of a context.
	ErrCut = transport.ErrCut
	// ErrEvicted is the outcome of every call of a rank that the job goes on without, though the rank runs. It was stopped or
	// cut off for longer than the peer timeout, or one of its connections broke. The rank cannot recover, and should exit.
	ErrEvicted = transport.ErrEvicted
	// ErrStaleRequest is returned for a request whose outcome has been taken, through it or through a copy.
	ErrStaleRequest = transport.ErrStaleRequest
	// ErrOverlap is returned for a collective that is called while another goroutine is in one on the same communicator.
	ErrOverlap = coll.ErrOverlap
	// ErrMismatch is returned when the lengths or other arguments of a collective do not agree.
	// The communicator can still be used, unless the ranks called different collectives or gave different roots.
	ErrMismatch = coll.ErrMismatch
)

// RankFailedError reports that an operation needs a rank that is dead. Its field Rank is that rank's number
// in the communicator of the operation.
type RankFailedError = transport.RankFailedError

// RankLeftError reports a wait that could never end: the rank in its field Rank has finalized,
// closed the communicator or given up a collective.
type RankLeftError = transport.RankLeftError

// TruncatedError reports a message longer than the buffer of its receive, with Source, Tag, Count and Capacity.
// The message is consumed.
type TruncatedError = transport.TruncatedError

// ElementSizeError reports a message whose elements are not the size of the receive's, with Source, Tag,
// and the sizes Sent and Expected. The message is consumed.
type ElementSizeError = transport.ElementSizeError

// ElementTypeError reports a message whose elements have the size of the receive's and other kinds of numbers in them,
// with Source, Tag, and the types Sent and Expected. The message is consumed.
type ElementTypeError = transport.ElementTypeError

// TypeError reports an element type that holds pointers, with the Type and the Reason.
type TypeError = elem.TypeError
