// Package launcher finds out from the environment what started this process, and speaks to it.
package launcher

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/internal/pmi"
	"github.com/onecopy-hpc/onecopy/transport"
)

// Launcher is what started this rank.
type Launcher interface {
	// Place returns the rank, the size of the job, and the way to the other ranks.
	Place() (rank, size int, exchange transport.Exchange)
	// Finalize says that this rank ends in good order.
	Finalize(ctx context.Context) error
	// Close says that it has failed, unless it has finalized.
	Close()
	// ReportPeerError says that an operation has failed because of a peer, which is dead or else has left. It never waits.
	ReportPeerError(peer int, dead bool)
	// MayKillCause reports whether the launcher may end a rank that is failing, as soon as another has failed because of it.
	MayKillCause() bool
	// Abort ends the job, and does not return.
	Abort(cause error)
}

// Find returns the launcher that the environment describes. Without one the process is a job of one.
// Config has the settings of the network.
func Find(config transport.Config) (Launcher, error) {
	timeout, err := joinTimeout()
	if err != nil {
		return nil, err
	}
	client, err := pmi.FromEnv()
	if err != nil {
		return nil, err
	}
	if client != nil {
		return &pmiLauncher{client: client, timeout: timeout}, nil
	}
	seat, err := findSeat()
	if err != nil {
		return nil, err
	}
	if seat.size == 1 {
		return alone{}, nil
	}
	return newFileLauncher(seat, config, timeout)
}

// joinTimeout bounds the wait for a rank that has ended before joining, of which srun tells the others nothing.
func joinTimeout() (time.Duration, error) {
	text := strings.TrimSpace(os.Getenv(jobenv.JoinTimeout))
	if text == "" {
		return 2 * time.Minute, nil
	}
	timeout, err := time.ParseDuration(text)
	if err != nil || timeout <= 0 {
		return 0, fmt.Errorf("%s is %q, and must be a time such as 90s or 10m", jobenv.JoinTimeout, text)
	}
	return timeout, nil
}

type alone struct{}

func (alone) Place() (int, int, transport.Exchange) { return 0, 1, nil }
func (alone) Finalize(context.Context) error        { return nil }
func (alone) Close()                                {}
func (alone) ReportPeerError(int, bool)             {}
func (alone) MayKillCause() bool                    { return false }

func (alone) Abort(cause error) {
	printAbort(0, cause)
	os.Exit(1)
}

func printAbort(rank int, cause error) {
	fmt.Fprintf(os.Stderr, "rank %d aborts the job: %v\n", rank, cause)
}

// Given is a place that the program has arranged itself. Its ranks may share a process, which Abort must not end.
type Given struct {
	Rank, Size int
	Exchange   transport.Exchange
}

// Place implements Launcher.
func (g Given) Place() (int, int, transport.Exchange) { return g.Rank, g.Size, g.Exchange }

// Finalize implements Launcher.
func (Given) Finalize(context.Context) error { return nil }

// Close implements Launcher.
func (Given) Close() {}

// ReportPeerError implements Launcher.
func (Given) ReportPeerError(int, bool) {}

// MayKillCause implements Launcher.
func (Given) MayKillCause() bool { return false }

// Abort implements Launcher.
func (Given) Abort(cause error) { panic(fmt.Errorf("aborted: %w", cause)) }
