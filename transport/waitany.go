package transport

import (
	"cmp"
	"context"
	"iter"
	"math/bits"
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// WaitAny and TestAny scan a short list at every call. The operations of a long list are attached to a completion queue,
// so that a call costs the same at any length. The caller may change its list between calls. A new request in the entry
// that was last taken, or at the end, is attached at once. Any other change is found by the next scan.
const (
	longestShortList = 64
	// scanCost is about the time that a scan takes for each entry.
	scanCost = 20 * time.Nanosecond
	// scanShare is the part of the time, as a divisor, that goes to scans while the queue has requests to give.
	scanShare = 8
	// pollCost is how long a wait polls the queue, for each entry, before it sleeps on every request. It is several
	// times the cost of that, or else two ranks with long lists would keep each other asleep.
	pollCost = 20 * scanCost
)

// WaitAny waits for one of the requests, the one that finished first, and makes its entry inactive.
// The index is -1 if none is active, or if ctx ends.
func WaitAny(ctx context.Context, reqs []Request) (int, Status, error) {
	e := anyEndpoint(reqs)
	if e == nil {
		return -1, Status{}, nil
	}
	e.lock()
	defer e.unlock()
	i, err := e.awaitFirst(ctx, reqs)
	if err != nil {
		return -1, Status{}, err
	}
	status, err := e.takeEntry(reqs, i)
	return i, status, err
}

// TestAny is WaitAny without the wait. It reports true if a request has finished, or none is active.
func TestAny(reqs []Request) (int, Status, bool, error) {
	e := anyEndpoint(reqs)
	if e == nil {
		return -1, Status{}, true, nil
	}
	e.lock()
	defer e.unlock()
	moved := e.pollOnce()
	i, err := e.firstFinished(reqs)
	if i < 0 {
		if !moved {
			e.missed()
		}
		return -1, Status{}, false, err
	}
	status, err := e.takeEntry(reqs, i)
	return i, status, true, err
}

// anyEndpoint returns the endpoint of some active request, or nil if there is none.
func anyEndpoint(reqs []Request) *Endpoint {
	for i := range coarseToFine(len(reqs)) {
		if reqs[i].endpoint != nil {
			return reqs[i].endpoint
		}
	}
	return nil
}

// coarseToFine yields each index below n once, with ever smaller strides. In whatever order a list is emptied,
// a search in this order soon meets what is left of it.
func coarseToFine(n int) iter.Seq[int] {
	return func(yield func(int) bool) {
		if n == 0 || !yield(0) {
			return
		}
		for stride := 1 << (bits.Len(uint(n)) - 1); stride > 0; stride /= 2 {
			for i := stride; i < n; i += 2 * stride {
				if !yield(i) {
					return
				}
			}
		}
	}
}

// awaitFirst is await for a list that has not been checked. The caller holds the lock, as for all that follows.
func (e *Endpoint) awaitFirst(ctx context.Context, reqs []Request) (int, error) {
	if len(reqs) > longestShortList {
		for start := time.Now(); time.Since(start) < time.Duration(len(reqs))*pollCost && ctx.Err() == nil; {
			i, err := e.firstFinished(reqs)
			if i >= 0 || err != nil {
				return i, err
			}
			moved := e.pollOnce()
			yield := !moved && (e.crowded() || time.Since(start) > pollAloneFor)
			if yield || e.woke || e.contenders.Load() != 0 {
				e.stepAside(yield)
			}
		}
	}
	if _, err := endpointOf(reqs); err != nil {
		return -1, err
	}
	return e.await(ctx, reqs)
}

// firstFinished returns the index of the request that finished first, or of a stale one, or -1. It does not poll.
func (e *Endpoint) firstFinished(reqs []Request) (int, error) {
	if len(reqs) > longestShortList {
		i, known := e.popCompletion(reqs)
		if known {
			return i, nil
		}
	}
	if _, err := endpointOf(reqs); err != nil {
		return -1, err
	}
	first := earliest(reqs)
	if len(reqs) > longestShortList {
		attachAll(reqs, first)
	}
	return first, nil
}

// popCompletion is firstFinished by a long list's queue. It reports false if the list has to be scanned.
func (e *Endpoint) popCompletion(reqs []Request) (index int, known bool) {
	queue := e.queueOf(reqs)
	if queue == nil || time.Since(queue.Scanned) > time.Duration(len(reqs))*scanCost*scanShare {
		return -1, false
	}
	attach := func(i int) {
		if i < len(reqs) && e.owns(reqs[i]) {
			queue.Attach(reqs[i].op, i)
		}
	}
	attach(queue.Taken)
	for i := queue.Length; i < len(reqs); i++ {
		attach(i)
	}
	queue.Length = len(reqs)
	// An index that leads to no finished request may be that of one which the caller has moved.
	for missed := false; ; missed = true {
		i, found := queue.Pop()
		if !found {
			return -1, !missed
		}
		if i < len(reqs) && e.owns(reqs[i]) && reqs[i].op.Finished != 0 {
			return i, true
		}
	}
}

// owns reports whether a request is active, is this endpoint's, and is not stale.
func (e *Endpoint) owns(r Request) bool { return r.endpoint == e && r.op.Generation == r.generation }

func (e *Endpoint) queueOf(reqs []Request) *match.CompletionQueue {
	for i := range coarseToFine(len(reqs)) {
		if e.owns(reqs[i]) && reqs[i].op.Completions() != nil {
			return reqs[i].op.Completions()
		}
	}
	return nil
}

// attachAll gives a list a new queue, in which the finished requests stand in the order of their finish.
// It leaves out the entry that is about to be taken.
func attachAll(reqs []Request, taken int) {
	queue := &match.CompletionQueue{Length: len(reqs), Taken: max(taken, 0)}
	var finished []int
	for i, r := range reqs {
		switch {
		case i == taken || r.op == nil || r.op.Generation != r.generation:
		case r.op.Finished != 0:
			finished = append(finished, i)
		default:
			queue.Attach(r.op, i)
		}
	}
	slices.SortFunc(finished, func(a, b int) int { return cmp.Compare(reqs[a].op.Finished, reqs[b].op.Finished) })
	for _, i := range finished {
		queue.Attach(reqs[i].op, i)
	}
	queue.Scanned = time.Now()
}

// takeEntry is take for WaitAny and TestAny.
func (e *Endpoint) takeEntry(reqs []Request, i int) (Status, error) {
	if e.owns(reqs[i]) && reqs[i].op.Completions() != nil {
		reqs[i].op.Completions().Taken = i
	}
	return e.take(&reqs[i])
}
