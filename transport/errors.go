package transport

import (
	"errors"

	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

var (
	// ErrCancelled is the outcome of a request that Cancel has withdrawn.
	ErrCancelled = match.ErrCancelled
	// ErrCut is what both ends of a message get if one gives up after they have matched: it closes the communicator,
	// or its context has ended and the other end has stalled for 2 s. A sender also gets it if its receiver stalls
	// before it has said whether they have matched. It never matches the error of a context.
	ErrCut = match.ErrCut
	// ErrClosed is the outcome of an operation on a channel that this rank has closed.
	ErrClosed = match.ErrClosed
	// ErrEvicted is the outcome of every operation of a rank that the job goes on without, though the rank runs.
	// It was stopped or cut off for longer than the peer timeout, or one of its connections broke.
	ErrEvicted = failure.ErrEvicted
	// ErrStaleRequest is returned for a request whose outcome has been taken, through it or through a copy.
	ErrStaleRequest = errors.New("the request was already completed by Wait or Test")
)

// RankFailedError reports that an operation needs a rank that is dead.
type RankFailedError = match.RankFailedError

// RankLeftError reports that an operation waits for a rank that has closed the channel.
type RankLeftError = match.RankLeftError

// TruncatedError reports a message longer than the buffer of its receive.
type TruncatedError = match.TruncatedError

// ElementSizeError reports a message whose elements are not the size of the receive's.
type ElementSizeError = match.ElementSizeError

// ElementTypeError reports a message whose elements have the size of the receive's, and another layout.
type ElementTypeError = match.ElementTypeError
