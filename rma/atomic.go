package rma

import (
	"context"
	"fmt"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
)

// Integer is a type that CompareAndSwap applies to.
type Integer interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr
}

// checkOp fails unless a call may use an operator on elements of type T. Fetches says whether the call returns the old
// values.
func checkOp[T comm.Reducible](call string, op comm.Op, fetches bool) error {
	switch kind := reduce.KindOf(op); {
	case kind == reduce.Sum:
		return nil
	case kind == reduce.Custom:
		return fmt.Errorf("%s: a user-defined operator cannot run at the target: use a lock, or CompareAndSwap", call)
	case kind == reduce.NoOp && !fetches:
		return fmt.Errorf("%s: NoOp would do nothing: use it with FetchAndOp or GetAccumulate", call)
	}
	if err := reduce.Check[T](op); err != nil {
		return fmt.Errorf("%s: %w", call, err)
	}
	return nil
}

// Accumulate combines src into a target's part, each element atomically, as MPI_Accumulate does. The operator is a
// predefined one, or comm.Replace. The caller may reuse src on return. The update is complete after a flush or the end
// of the epoch.
func Accumulate[T comm.Reducible](ctx context.Context, w *Window[T], src []T, target, offset int, op comm.Op) error {
	if err := checkOp[T]("Accumulate", op, false); err != nil {
		return err
	}
	if tryAccumulateShort(&w.window, target, offset, src, nil, op) {
		return nil
	}
	t, err := w.begin("Accumulate", target, offset, len(src), true)
	if t == nil {
		return err
	}
	defer w.endCall()
	if t.direct {
		return accumulate(ctx, &w.window, t, offset, src, nil, op)
	}
	return w.sendUpdate(ctx, t, header{Call: callAccumulate, Op: reduce.KindOf(op)}, offset, w.elemSize, elem.Bytes(src))
}

// Raccumulate is Accumulate in the form of a request. Accumulate is done with src when it returns, so the request has
// already finished.
func Raccumulate[T comm.Reducible](ctx context.Context, w *Window[T], src []T, target, offset int, op comm.Op) Request {
	return Request{err: Accumulate(ctx, w, src, target, offset, op)}
}

// GetAccumulate is an Accumulate that also stores the elements' previous values in old, which must be as long as src.
// It is complete on return. With comm.NoOp it is an atomic read, and ignores src.
func GetAccumulate[T comm.Reducible](ctx context.Context, w *Window[T], src, old []T, target, offset int, op comm.Op) error {
	return getAccumulate(ctx, w, "GetAccumulate", src, old, target, offset, op, w.roundTripPiece)
}

// RgetAccumulate starts a GetAccumulate and returns. The caller may reuse src at once, but must not touch old until the
// request has finished, as with [Window.Rget].
func RgetAccumulate[T comm.Reducible](ctx context.Context, w *Window[T], src, old []T, target, offset int, op comm.Op) Request {
	var r Request
	start := func(ctx context.Context, t *targetState, h header, src, old []byte, begun bool) error {
		if r.pending == nil {
			r.pending = w.newPending(t)
		}
		r.pending.start(ctx, h, src, old, begun)
		return nil
	}
	r.err = getAccumulate(ctx, w, "RgetAccumulate", src, old, target, offset, op, start)
	return r
}

// getAccumulate is the body of GetAccumulate and RgetAccumulate. For a remote target it cuts the operation into pieces
// that fit in a request, and calls exchange for each.
func getAccumulate[T comm.Reducible](ctx context.Context, w *Window[T], call string, src, old []T, rank, offset int, op comm.Op,
	exchange func(ctx context.Context, t *targetState, h header, src, old []byte, begun bool) error,
) error {
	if err := checkOp[T](call, op, true); err != nil {
		return err
	}
	if mappings.IsReadOnly(elem.Bytes(old)) {
		return mappings.ErrReadOnly
	}
	if reduce.KindOf(op) == reduce.NoOp {
		src = nil
	} else if len(src) != len(old) {
		return fmt.Errorf("%s: src has %d elements and old %d, and they must have the same", call, len(src), len(old))
	}
	if tryAccumulateShort(&w.window, rank, offset, src, old, op) {
		return nil
	}
	t, err := w.begin(call, rank, offset, len(old), reduce.KindOf(op) != reduce.NoOp)
	if t == nil {
		return err
	}
	defer w.endCall()
	if t.direct {
		return accumulate(ctx, &w.window, t, offset, src, old, op)
	}
	for from := 0; from < len(old) && err == nil; from += maxPayload / w.elemSize {
		to := min(from+maxPayload/w.elemSize, len(old))
		h := header{Call: callGetAccumulate, Op: reduce.KindOf(op), Offset: int64(offset + from), Count: int64(to - from)}
		err = exchange(ctx, t, h, elem.Bytes(within(src, from, to)), elem.Bytes(old[from:to]), from > 0)
	}
	return err
}

// FetchAndOp atomically combines v into one element and returns the previous value, as MPI_Fetch_and_op does. It is
// complete on return.
func FetchAndOp[T comm.Reducible](ctx context.Context, w *Window[T], v T, target, offset int, op comm.Op) (old T, err error) {
	adds := reduce.KindOf(op) == reduce.Sum
	if !adds {
		if err := checkOp[T]("FetchAndOp", op, true); err != nil {
			return 0, err
		}
	}
	if hasAtomics[T]() {
		if t := w.tryBeginShortAtomics(target, offset, 1); t != nil {
			if p := element[T](t.memory, offset); adds && !reduce.IsFloat[T]() {
				old = atomicAdd(p, v)
			} else {
				old = fetchAndOp(p, v, op)
			}
			w.endShortAtomics(t)
			return old, nil
		}
	}
	t, err := w.begin("FetchAndOp", target, offset, 1, reduce.KindOf(op) != reduce.NoOp)
	if t == nil {
		return 0, err
	}
	defer w.endCall()
	if t.direct {
		err = accumulate(ctx, &w.window, t, offset, sliceOf(&v), sliceOf(&old), op)
		return old, err
	}
	values := []T{v, 0}
	h := header{Call: callGetAccumulate, Op: reduce.KindOf(op), Offset: int64(offset), Count: 1}
	err = w.roundTrip(ctx, t, h, elem.Bytes(values[:1]), elem.Bytes(values[1:]))
	return values[1], err
}

// CompareAndSwap atomically sets one element to v if it equals expected, and returns the previous value, as
// MPI_Compare_and_swap does. It is complete on return.
func CompareAndSwap[T Integer](ctx context.Context, w *Window[T], expected, v T, target, offset int) (T, error) {
	if hasAtomics[T]() {
		if t := w.tryBeginShortAtomics(target, offset, 1); t != nil {
			old := swapIfEqual(element[T](t.memory, offset), expected, v)
			w.endShortAtomics(t)
			return old, nil
		}
	}
	t, err := w.begin("CompareAndSwap", target, offset, 1, true)
	if t == nil {
		return 0, err
	}
	defer w.endCall()
	if t.direct {
		return compareAndSwap(ctx, &w.window, t, offset, expected, v)
	}
	values := []T{expected, v, 0}
	err = w.roundTrip(ctx, t, header{Call: callCompareAndSwap, Offset: int64(offset), Count: 1}, elem.Bytes(values[:2]), elem.Bytes(values[2:]))
	return values[2], err
}
