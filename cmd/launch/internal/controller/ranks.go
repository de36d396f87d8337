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

// ranks follows what the ranks do: it serves their PMI requests, and tells the judge what counts as a failure.
type ranks struct {
	judge
	server  *pmi.Server
	running int // ranks that have not exited, started or not
	left    int // the first rank that can no longer come to a barrier, or noRank

	// For a job that outlives a failure:
	hasFailed []bool     // by rank
	news      []*Failure // not yet told; one for each rank at most
	fatal     *Failure   // the first that the other ranks cannot get past
}

func newRanks(size int, exitTimeout time.Duration, server *pmi.Server) *ranks {
	return &ranks{judge: newJudge(size, exitTimeout), server: server, running: size, left: noRank, hasFailed: make([]bool, size)}
}

// observe takes an agent's frame about a rank.
func (r *ranks) observe(f wire.Frame, now time.Time) {
	switch f.Kind {
	case wire.Request:
		if e, ok := pmi.ParsePeerError(string(f.Data)); ok && e.Peer < len(r.exited) {
			r.notePeerError(f.Rank, e, now)
			return
		}
		if pmi.IsFailureNotice(string(f.Data)) {
			r.suspect(f.Rank, now).resigned = true
		}
		if err := r.server.Handle(f.Rank, string(f.Data)); err != nil {
			status := 1
			if abort, ok := errors.AsType[*pmi.AbortError](err); ok {
				status = abort.Code
			}
			r.failJob(rankFailure(f.Rank, status, err.Error()), now)
		}
	case wire.HungUp:
		if r.isMember(f.Rank) {
			r.suspect(f.Rank, now)
		}
	case wire.Exited:
		r.running--
		r.exited[f.Rank] = true
		if failure := exitFailure(f.Rank, unix.WaitStatus(f.Value)); failure != nil {
			if len(f.Data) > 0 {
				failure.Message += ", " + string(f.Data)
			}
			r.failRank(failure, now)
		} else if r.isMember(f.Rank) {
			r.failRank(rankFailure(f.Rank, 1, "exited with status 0 without finalizing"), now)
		}
	case wire.NotStarted:
		r.failJob(rankFailure(f.Rank, f.Value, "cannot start "+string(f.Data)), now)
	}

	if r.left == noRank && (f.Kind == wire.Exited || r.server.Phase(f.Rank) == pmi.Finalized) {
		r.left = f.Rank
	}
	if r.left != noRank && r.server.Waiting() > 0 {
		what := "exited without joining the job, while other ranks wait for it"
		if r.server.Phase(r.left) == pmi.Finalized {
			what = "finalized while other ranks wait for it"
		}
		r.failJob(rankFailure(r.left, 1, what), now)
	}
}

// lose notes that the ranks of a node are gone with their agent, as one failure.
func (r *ranks) lose(failure *Failure, now time.Time) {
	n := failure.lost
	first := slices.Index(r.exited[n.First:n.First+n.Count], false)
	if first < 0 { // only some of their output can be missing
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
	if r.left == noRank {
		r.left = failure.rank
	}
}

// failRank notes a failure that the other ranks might survive.
func (r *ranks) failRank(failure *Failure, now time.Time) {
	// A rank that has finalized brings down no other, so it is no rival to one that has hung up.
	if len(r.suspects) == 0 || r.server.Phase(failure.rank) != pmi.Finalized {
		r.suspect(failure.rank, now)
	}
	r.failed(r.sign(failure.rank, now), failure, now)
	if !r.hasFailed[failure.rank] {
		r.hasFailed[failure.rank], r.news = true, append(r.news, failure)
	}
}

// failJob notes a failure that they cannot.
func (r *ranks) failJob(failure *Failure, now time.Time) {
	r.failRank(failure, now)
	if r.fatal == nil {
		r.fatal = failure
	}
}

// blame puts the verdict at the head of the news. Its rank may only have hung up, and then it will come to no barrier.
func (r *ranks) blame(cause *Failure) {
	r.hasFailed[cause.rank] = true
	r.news = slices.Insert(slices.DeleteFunc(r.news, func(f *Failure) bool { return f.rank == cause.rank }), 0, cause)
	if r.left == noRank {
		r.left = cause.rank
	}
	if r.fatal == nil && r.server.Waiting() > 0 {
		r.fatal = cause
	}
}

func (r *ranks) takeNews() []*Failure {
	news := r.news
	r.news = nil
	return news
}

// verdict is the judge's. After a resignation it leaves the others a moment to print errors of their own:
// bad input fails all ranks at once, and only one of them may know why.
func (r *ranks) verdict(now time.Time) (*Failure, time.Time) {
	failure, again := r.judge.verdict(now)
	if failure != nil && r.running > 0 && r.suspects[0].resigned {
		if together := r.suspects[0].since.Add(togetherWithin); now.Before(together) {
			return nil, together
		}
	}
	return failure, again
}

// isMember reports whether a rank has joined and not finalized, so that others count on it.
func (r *ranks) isMember(rank int) bool {
	phase := r.server.Phase(rank)
	return phase == pmi.Joined || phase == pmi.InBarrier
}
