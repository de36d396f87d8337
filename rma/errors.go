package rma

import (
	"errors"
	"fmt"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/win"
)

// ErrClosed is returned for a window that has been closed or freed, or that was made by [Over] of a shared window that
// has been.
var ErrClosed = win.ErrClosed

// RangeError reports an operation that does not lie within its target's part.
type RangeError struct {
	Target, Offset, Count int
	Length                int // of the part
}

func (e *RangeError) Error() string {
	return fmt.Sprintf("%d elements at offset %d are out of range: rank %d's part has %d", e.Count, e.Offset, e.Target, e.Length)
}

// BadRankError reports a rank that the window does not have.
type BadRankError struct {
	Rank, Size int
}

func (e *BadRankError) Error() string {
	return fmt.Sprintf("the window has no rank %d: its ranks are 0 to %d", e.Rank, e.Size-1)
}

// EpochError reports a call that the synchronization so far does not allow, such as an operation
// outside an epoch or an Unlock without a Lock. The call has had no effect.
type EpochError struct {
	Call    string
	Problem string
}

func (e *EpochError) Error() string { return e.Call + ": " + e.Problem }

// The problems that several calls report in an EpochError.
const (
	lockIsHeld  = "this rank holds a lock: call Unlock or UnlockAll first"
	startIsOpen = "the epoch of a Start is open: call Complete first"
	postIsOpen  = "the epoch of a Post is open: call Wait first"
)

func noEpoch(call string, rank int) error {
	return &EpochError{call, fmt.Sprintf("no epoch is open on rank %d: call Lock, LockAll, Fence or Start first", rank)}
}

// windowError turns "the communicator is closed" into ErrClosed, because the window's communicator is hidden from the
// user.
func windowError(err error) error {
	if errors.Is(err, comm.ErrClosed) {
		return ErrClosed
	}
	return err
}
