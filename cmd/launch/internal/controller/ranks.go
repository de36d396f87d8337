package controller

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
	"github.com/onecopy-hpc/onecopy/internal/pmi"
)

const noRank = -1

// rankTable tracks the state of the ranks. It serves their PMI requests, and tells the causeFinder which events are
// failures.
type rankTable struct {
	causeFinder
	server    *pmi.Server
	running   int // the number of ranks that have not exited, including those not yet started
	firstGone int // the first rank that can no longer enter a PMI barrier, or noRank

	// These fields matter only with KeepGoing.
	hasFailed  []bool     // by rank
	unreported []*Failure // failures not yet printed; at most one for each rank
	fatal      *Failure   // the first failure that the other ranks cannot survive
}

func newRankTable(size int, exitTimeout time.Duration, server *pmi.Server) *rankTable {
	return &rankTable{causeFinder: newCauseFinder(size, exitTimeout), server: server, running: size, firstGone: noRank, hasFailed: make([]bool, size)}
}

// handleFrame handles an agent's frame about a rank.
func (r *rankTable) handleFrame(f wire.Frame, now time.Time) {
	switch f.Kind {
	case wire.Request:
		if e, ok := pmi.ParsePeerError(string(f.Data)); ok && e.Peer < len(r.exited) {
			r.recordPeerError(f.Rank, e, now)
			return
		}
		if pmi.IsFailureNotice(string(f.Data)) {
			r.markCandidate(f.Rank, now).announced = true
		}
		if err := r.server.Handle(f.Rank, string(f.Data)); err != nil {
			status := 1
			if abort, ok := errors.AsType[*pmi.AbortError](err); ok {
				status = abort.Code
			}
			r.failJob(rankFailure(f.Rank, status, err.Error()), now)
		}
	case wire.HungUp:
		if r.isJoined(f.Rank) {
			r.markCandidate(f.Rank, now)
		}
	case wire.Exited:
		r.running--
		r.exited[f.Rank] = true
		if failure := exitFailure(f.Rank, unix.WaitStatus(f.Value)); failure != nil {
			if len(f.Data) > 0 {
				failure.Message += ", " + string(f.Data)
			}
			r.failRank(failure, now)
		} else if r.isJoined(f.Rank) {
			r.failRank(rankFailure(f.Rank, 1, "exited with status 0 without finalizing"), now)
		}
	case wire.NotStarted:
		r.failJob(rankFailure(f.Rank, f.Value, "cannot start "+string(f.Data)), now)
	}

	if r.firstGone == noRank && (f.Kind == wire.Exited || r.server.Phase(f.Rank) == pmi.Finalized) {
		r.firstGone = f.Rank
	}
	if r.firstGone != noRank && r.server.Waiting() > 0 {
		what := "exited without joining the job, while other ranks wait for it"
		if r.server.Phase(r.firstGone) == pmi.Finalized {
			what = "finalized while other ranks wait for it"
		}
		r.failJob(rankFailure(r.firstGone, 1, what), now)
	}
}

// failNode records the loss of a node's agent as one failure of all the node's ranks.
func (r *rankTable) failNode(failure *Failure, now time.Time) {
	n := failure.lostNode
	first := slices.Index(r.exited[n.First:n.First+n.Count], false)
	if first < 0 { // all its ranks have exited, but some of their output may be lost
		r.fatal = cmp.Or(r.fatal, failure)
		first = 0
	}
	failure.rank = n.First + first
	if r.server.Waiting() > 0 {
		r.failJob(failure, now)
	} else {
		r.failRank(failure, now)
	}
	for rank := n.First; rank < n.First+n.Count; rank++ {
		if !r.exited[rank] {
			r.running--
		}
		r.exited[rank], r.hasFailed[rank] = true, true
	}
	if r.firstGone == noRank {
		r.firstGone = failure.rank
	}
}

// failRank records a failure that the other ranks might survive.
func (r *rankTable) failRank(failure *Failure, now time.Time) {
	// A rank that has finalized cannot make others fail, so it does not compete with earlier candidates.
	if len(r.candidates) == 0 || r.server.Phase(failure.rank) != pmi.Finalized {
		r.markCandidate(failure.rank, now)
	}
	r.recordFailure(r.markFailing(failure.rank, now), failure, now)
	if !r.hasFailed[failure.rank] {
		r.hasFailed[failure.rank] = true
		r.unreported = append(r.unreported, failure)
	}
}

// failJob records a failure that the other ranks cannot survive.
func (r *rankTable) failJob(failure *Failure, now time.Time) {
	r.failRank(failure, now)
	r.fatal = cmp.Or(r.fatal, failure)
}

// setRootCause moves the root cause to the head of the unreported failures. Its rank may only have closed its PMI
// socket and not exited, but it will enter no more barriers either way.
func (r *rankTable) setRootCause(cause *Failure) {
	r.hasFailed[cause.rank] = true
	r.unreported = slices.Insert(slices.DeleteFunc(r.unreported, func(f *Failure) bool { return f.rank == cause.rank }), 0, cause)
	if r.firstGone == noRank {
		r.firstGone = cause.rank
	}
	if r.fatal == nil && r.server.Waiting() > 0 {
		r.fatal = cause
	}
}

// rootCause is causeFinder.rootCause, except that it waits a moment after an announced failure, so that other ranks can
// print their own errors. Bad input fails all ranks at once, and perhaps only one of them knows why.
func (r *rankTable) rootCause(now time.Time) (*Failure, time.Time) {
	failure, again := r.causeFinder.rootCause(now)
	if failure != nil && r.running > 0 && r.candidates[0].announced {
		if together := r.candidates[0].since.Add(simultaneousWithin); now.Before(together) {
			return nil, together
		}
	}
	return failure, again
}

// isJoined reports whether a rank has joined and not finalized, so that other ranks depend on it.
func (r *rankTable) isJoined(rank int) bool {
	phase := r.server.Phase(rank)
	return phase == pmi.Joined || phase == pmi.InBarrier
}
