//go:build system

package faults

import (
	"slices"
	"strings"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// history is what a rank that finished has reported.
type history struct {
	rank   int
	rounds []event
	failed []int
}

func (r *run) verify(result harness.Result) {
	for _, e := range r.events(wrong) {
		r.t.Errorf("rank %d: %s", e.Rank, e.Errors)
	}
	for _, crash := range []string{"panic", "fatal error", "DATA RACE"} {
		if strings.Contains(result.Stderr, crash) {
			r.t.Errorf("a process crashed: %s", crash)
		}
	}
	r.verifyStatus(result.Code)
	survivors := map[int]*history{}
	for _, e := range r.events(finished) {
		survivors[e.Rank] = &history{rank: e.Rank, failed: e.Failed}
	}
	for _, e := range r.events(shrunk) {
		if h := survivors[e.Rank]; h != nil {
			h.rounds = append(h.rounds, e)
		}
	}
	for rank := range r.size {
		if survivors[rank] == nil && r.mustSurvive(rank) {
			r.t.Errorf("rank %d did not finish", rank)
		}
	}
	for _, a := range survivors {
		r.verifyErrors(a, survivors)
		for _, b := range survivors {
			if slices.Contains(a.failed, b.rank) {
				r.t.Errorf("two groups finished: rank %d takes rank %d for dead", a.rank, b.rank)
			} else if !slices.Contains(b.failed, a.rank) {
				r.verifyPair(a, b)
			}
		}
	}
}

func (r *run) verifyStatus(code int) {
	finishers := len(r.events(finished))
	certainLoss := r.allowedLoss == victim || r.allowedLoss == victimsHost || r.allowedLoss == wholeJob
	if mustSucceed := finishers == r.size && !certainLoss; mustSucceed != (code == 0) {
		r.t.Errorf("launch exited with %d, and %d of %d ranks finished", code, finishers, r.size)
	}
	if finishers == 0 && r.allowedLoss == oneSide {
		r.t.Error("no group finished")
	}
}

func (r *run) mustSurvive(rank int) bool {
	switch r.allowedLoss {
	case nobody, victim:
		return !r.lost[rank]
	case victimIfEvicted:
		return rank != r.victim
	case victimsHost:
		return rank/r.perHost != r.victim/r.perHost
	default:
		return false
	}
}

// verifyErrors checks that a round had no errors if all its members completed it. So the communicator from Shrink must be
// fully usable.
func (r *run) verifyErrors(h *history, survivors map[int]*history) {
	if r.allowedLoss == anybody || r.program.CancelsAtRandom {
		return
	}
	members := make([]int, r.size)
	for rank := range members {
		members[rank] = rank
	}
	for number, round := range h.rounds {
		absent := func(rank int) bool { return survivors[rank] == nil || len(survivors[rank].rounds) <= number }
		if len(round.Errors) > 0 && !slices.ContainsFunc(members, absent) {
			r.t.Errorf("rank %d failed in round %d: %q", h.rank, number, round.Errors)
		}
		members = round.Members
	}
}

// verifyPair compares the reports of two ranks that consider each other alive, over the rounds that both took part in. One
// rank may have stopped a round earlier, if the vote to stop failed on the other.
func (r *run) verifyPair(a, b *history) {
	for number := range min(len(a.rounds), len(b.rounds)) {
		ours, theirs := a.rounds[number], b.rounds[number]
		if !slices.Equal(ours.Members, theirs.Members) || !slices.Contains(ours.Members, b.rank) {
			r.t.Errorf("in round %d Shrink gave rank %d %v, and rank %d %v", number, a.rank, ours.Members, b.rank, theirs.Members)
			return
		}
		if slices.Contains(ours.Missed, b.rank) {
			r.t.Errorf("in round %d rank %d lost a message to or from rank %d: %q", number, a.rank, b.rank, ours.Errors)
		}
		sent, received := slices.Sorted(slices.Values(ours.Sent[b.rank])), slices.Sorted(slices.Values(theirs.Received[a.rank]))
		if !slices.Equal(sent, received) {
			r.t.Errorf("in round %d rank %d sent rank %d the tags %v, which received %v", number, a.rank, b.rank, sent, received)
		}
	}
}
