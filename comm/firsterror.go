package comm

import (
	"context"
	"errors"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/bootstrap"
)

// A rank that fails makes its peers fail, often before it has printed why, because its deferred Close comes before the rest
// of its clean-up. A launcher that ends the job at the first exit would then lose the one error that matters.
// Ranks report every peer error to launch, which waits for the rank at which the failure began.
// Under other launchers, Run prints the error early and delays the ranks that fail only because of it.

// cleanUpTimeout is how long Run waits for the other ranks, which may not be failing at all.
const cleanUpTimeout = 15 * time.Second

// notePeerError is the endpoint's OnPeerError.
func (j *job) notePeerError(peer int, dead bool) {
	if !dead {
		j.peerLeftAt.Store(new(time.Now()))
	}
	j.launcher.ReportPeerError(peer, dead)
}

// protectFirstError runs before a rank that fails with err closes the world, under a launcher that would not wait.
// It prints an error that may be the first. If a peer has left, it waits for that peer to finish its clean-up.
func (j *job) protectFirstError(ctx context.Context, err error) {
	_, died := errors.AsType[*RankFailedError](err)
	_, left := errors.AsType[*RankLeftError](err)
	if !died && !left {
		bootstrap.PrintFailure(j.world.Rank(), err)
	}
	// The program may have put the peer's error into words of its own.
	at := j.peerLeftAt.Load()
	if left || !died && at != nil && time.Since(*at) < cleanUpTimeout {
		ctx, cancel := context.WithTimeout(ctx, cleanUpTimeout)
		defer cancel()
		_ = j.world.awaitLiveRanks(ctx) // this rank fails whatever the others do
	}
}
