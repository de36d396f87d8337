package transport

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"math/bits"
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/transport/internal/match"
	"github.com/onecopy-hpc/onecopy/transport/internal/progress"
)

// WaitAny, TestAny and WaitSome scan a short list at every call. The operations of a long list are attached to a completion
// queue, so that a call costs the same at any length. The caller may change its list between calls. A new request in an entry
// that was last taken, or at the end of the list, is attached at once. Any other change is found by the next scan.
//
// The caller of each method of Endpoint in this file holds the engine's lock.
const (
	maxShortList = 64
	// scanCost is about the time that a scan takes for each entry.
	scanCost = 20 * time.Nanosecond
	// scanInterval is the time between two scans of a long list, for each entry. So scans take an eighth of the time.
	scanInterval = 8 * scanCost
	// pollTime is how long a wait polls the queue, for each entry, before it sleeps on every request. It is several
	// times the cost of going to sleep, or else two ranks with long lists would keep each other asleep.
	pollTime = 20 * scanCost
)

// WaitAny waits for one of the requests, the one that finished first, and makes its entry inactive.
// The index is -1 if none is active, or if ctx ends.
func WaitAny(ctx context.Context, reqs []Request) (int, Status, error) {
	e := anyEndpoint(reqs)
	if e == nil {
		return -1, Status{}, nil
	}
	e.engine.Lock()
	defer e.engine.Unlock()
	i, err := e.awaitFirst(ctx, reqs)
	if err != nil {
		return -1, Status{}, err
	}
	status, err := e.takeChosen(reqs, i)
	return i, status, err
}

// TestAny is WaitAny without the wait. It reports true if a request has finished, or none is active.
func TestAny(reqs []Request) (int, Status, bool, error) {
	e := anyEndpoint(reqs)
	if e == nil {
		return -1, Status{}, true, nil
	}
	e.engine.Lock()
	defer e.engine.Unlock()
	i, err := e.firstFinished(reqs)
	if i < 0 && err == nil { // a poll may cost system calls, so it is spared if a request has finished already
		if moved := e.engine.PollAndResume(); moved {
			i, err = e.firstFinished(reqs)
		} else {
			e.engine.YieldAfterMiss()
		}
	}
	if i < 0 {
		return -1, Status{}, false, err
	}
	status, err := e.takeChosen(reqs, i)
	return i, status, true, err
}

// WaitSome waits for at least one of the requests. It makes the entries of all that have finished inactive, returns
// their indices in rising order, and joins their errors. There are no indices if none is active, or if ctx ends.
func WaitSome(ctx context.Context, reqs []Request) ([]int, error) {
	e := anyEndpoint(reqs)
	if e == nil {
		return nil, nil
	}
	e.engine.Lock()
	defer e.engine.Unlock()
	e.engine.PollAndResume() // or else requests that finish as they start would keep the others from being served
	first, err := e.awaitFirst(ctx, reqs)
	if err != nil {
		return nil, err
	}
	finished := e.allFinished(reqs, first)
	var errs []error
	for _, i := range finished {
		if _, err := e.takeEntry(&reqs[i]); err != nil {
			errs = append(errs, entryError(i, err))
		}
	}
	return finished, errors.Join(errs...)
}

// allFinished returns the indices of the finished requests in rising order, given the one that awaitFirst has found.
// It notes them in the list's completion queue as taken.
func (e *Endpoint) allFinished(reqs []Request, first int) []int {
	var queue *match.CompletionQueue
	if len(reqs) > maxShortList {
		queue = e.queueOf(reqs)
	}
	finished, known := append(make([]int, 0, min(len(reqs), 16)), first), false
	for i := first; queue != nil && i >= 0; {
		i, known = e.popFinished(queue, reqs)
		if i >= 0 {
			finished = append(finished, i)
		}
	}
	for i := 0; !known && i < len(reqs); i++ {
		if i != first && reqs[i].endpoint == e && reqs[i].handle.IsDone() {
			finished = append(finished, i)
		}
	}
	slices.Sort(finished)
	finished = slices.Compact(finished)
	if queue != nil {
		queue.Taken = append(queue.Taken[:0], finished...)
	}
	return finished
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
// a search in this order soon meets what is left of the list.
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

// awaitFirst is firstFinished, but waits until a request is done or ctx ends.
func (e *Endpoint) awaitFirst(ctx context.Context, reqs []Request) (int, error) {
	first, err := e.firstFinished(reqs)
	if first < 0 && err == nil && len(reqs) > maxShortList {
		timeout := time.Duration(len(reqs)) * pollTime
		e.engine.PollUntil(timeout, timeout, func() bool {
			first, err = e.firstFinished(reqs)
			return first >= 0 || err != nil || ctx.Err() != nil
		})
	}
	if first >= 0 || err != nil {
		return first, err
	}
	if _, err := endpointOf(reqs); err != nil {
		return -1, err
	}
	handles := make([]progress.Handle, 0, maxShortList)
	for i := range reqs {
		if reqs[i].endpoint != nil {
			handles = append(handles, reqs[i].handle)
		}
	}
	err = e.engine.Wait(ctx, handles, progress.FailOperation)
	return scan(reqs), err
}

// firstFinished returns the index of the request that finished first, or of a stale request, or -1. It does not poll.
func (e *Endpoint) firstFinished(reqs []Request) (int, error) {
	if len(reqs) > maxShortList {
		i, known := e.popCompletion(reqs)
		if known {
			return i, nil
		}
	}
	if _, err := endpointOf(reqs); err != nil {
		return -1, err
	}
	first := scan(reqs)
	if len(reqs) > maxShortList {
		attachAll(reqs, first)
	}
	return first, nil
}

// scan is firstFinished by a look at every entry.
func scan(reqs []Request) int {
	first := -1
	for i := range reqs {
		switch h := reqs[i].handle; {
		case !h.IsDone():
		case h.IsStale():
			return i
		case first < 0 || h.Op.Finished < reqs[first].handle.Op.Finished:
			first = i
		}
	}
	return first
}

// popCompletion is firstFinished by the completion queue of a long list. It reports false if the list has to be scanned.
func (e *Endpoint) popCompletion(reqs []Request) (index int, known bool) {
	queue := e.queueOf(reqs)
	if queue == nil || time.Since(queue.Scanned) > time.Duration(len(reqs))*scanInterval {
		return -1, false
	}
	attach := func(i int) {
		if i < len(reqs) && e.owns(reqs[i]) {
			queue.Attach(reqs[i].handle.Op, i)
		}
	}
	for _, i := range queue.Taken {
		attach(i)
	}
	queue.Taken = queue.Taken[:min(len(queue.Taken), 1)] // so that the many entries of one WaitSome are looked at once
	for i := queue.Length; i < len(reqs); i++ {
		attach(i)
	}
	queue.Length = len(reqs)
	return e.popFinished(queue, reqs)
}

// popFinished returns the next index in the queue that is a finished request's, or -1. It reports false if the list has to be scanned.
func (e *Endpoint) popFinished(queue *match.CompletionQueue, reqs []Request) (index int, known bool) {
	// If an index leads to no finished request, the caller may have moved that request, and only a scan finds it.
	for missed := false; ; missed = true {
		i, found := queue.Pop()
		if !found {
			return -1, !missed
		}
		if i < len(reqs) && e.owns(reqs[i]) && reqs[i].handle.IsDone() {
			return i, true
		}
	}
}

// owns reports whether a request is active, is this endpoint's, and is not stale.
func (e *Endpoint) owns(r Request) bool { return r.endpoint == e && !r.handle.IsStale() }

// queueOf returns the completion queue to which some request of the list is attached, or nil.
func (e *Endpoint) queueOf(reqs []Request) *match.CompletionQueue {
	for i := range coarseToFine(len(reqs)) {
		if e.owns(reqs[i]) && reqs[i].handle.Op.Completions() != nil {
			return reqs[i].handle.Op.Completions()
		}
	}
	return nil
}

// attachAll gives a list a new completion queue, in which the finished requests stand in the order in which they finished.
// It leaves out the entry that is about to be taken.
func attachAll(reqs []Request, taken int) {
	queue := &match.CompletionQueue{Length: len(reqs), Taken: []int{max(taken, 0)}}
	var finished []int
	for i, r := range reqs {
		switch {
		case i == taken || r.endpoint == nil || r.handle.IsStale():
		case r.handle.IsDone():
			finished = append(finished, i)
		default:
			queue.Attach(r.handle.Op, i)
		}
	}
	slices.SortFunc(finished, func(a, b int) int { return cmp.Compare(reqs[a].handle.Op.Finished, reqs[b].handle.Op.Finished) })
	for _, i := range finished {
		queue.Attach(reqs[i].handle.Op, i)
	}
	queue.Scanned = time.Now()
}

// takeChosen is takeEntry, and notes the index in the list's completion queue.
func (e *Endpoint) takeChosen(reqs []Request, i int) (Status, error) {
	if e.owns(reqs[i]) && reqs[i].handle.Op.Completions() != nil {
		queue := reqs[i].handle.Op.Completions()
		queue.Taken = append(queue.Taken[:0], i)
	}
	return e.takeEntry(&reqs[i])
}
