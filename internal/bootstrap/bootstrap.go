// Package bootstrap finds out from the environment which launcher started this process, and gives the rank its first
// channel to the other ranks: PMI-1 where the launcher offers it (pmi.go), and otherwise the file bootstrap (file.go).
package bootstrap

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

// Launcher is a rank's connection to whatever started the job.
type Launcher interface {
	// Place returns the rank, the size of the job, and the Exchange through which the ranks join.
	Place() (rank, size int, exchange transport.Exchange)
	// Finalize tells the launcher that this rank ends normally.
	Finalize(ctx context.Context) error
	// Close disconnects. Without an earlier Finalize, that tells the launcher that this rank has failed.
	Close()
	// ReportPeerError tells the launcher that an operation has failed because a peer is dead, or else has left.
	// It never blocks, and any goroutine may call it.
	ReportPeerError(peer int, dead bool)
	// MayKillCause reports whether the launcher may kill the rank that failed first as soon as another rank fails because of it.
	MayKillCause() bool
	// Abort ends the job, and does not return.
	Abort(cause error)
}

// Find returns the launcher that the environment describes. Without a launcher, the process is a job of one rank.
// The file bootstrap takes the node label and the network settings from config.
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
	env, err := readLaunchEnv()
	if err != nil {
		return nil, err
	}
	if env.size == 1 {
		return singleton{Given{Size: 1}}, nil
	}
	return newFileBootstrap(env, config, timeout)
}

// joinTimeout returns how long a rank waits for the others. Without a limit, a rank that ends before it joins
// would make them wait for ever, because srun does not tell them.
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

// singleton is the Launcher of a job of one rank.
type singleton struct{ Given }

func (singleton) Abort(cause error) {
	printAbort(0, cause)
	os.Exit(1)
}

// PrintFailure prints why a rank fails. A rank calls it early, before a launcher can kill the rank for the failures that follow.
func PrintFailure(rank int, cause error) {
	fmt.Fprintf(os.Stderr, "rank %d fails: %v\n", rank, cause)
}

func printAbort(rank int, cause error) {
	fmt.Fprintf(os.Stderr, "rank %d aborts the job: %v\n", rank, cause)
}

// Given is the Launcher of a program that supplies its own rank, size and Exchange.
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

// Abort implements Launcher. It panics and does not exit, because other ranks may share the process.
func (Given) Abort(cause error) { panic(fmt.Errorf("aborted: %w", cause)) }
