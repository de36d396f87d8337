package bootstrap

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/internal/pmi"
	"github.com/onecopy-hpc/onecopy/transport"
)

// pmiLauncher is the Launcher for launch, srun --mpi=pmi2 and MPICH's mpiexec. It exchanges values through the launcher's
// key-value store. Only rank 0 reads every rank's value, so the number of requests grows linearly with the size of the job.
type pmiLauncher struct {
	client  *pmi.Client
	timeout time.Duration
	round   int // part of each key, because PMI lets a key be put only once

	mu          sync.Mutex             // guards the fields below, which limit the rate of ReportPeerError
	windowStart time.Time              // when the current second began
	reported    map[pmi.PeerError]bool // in the current second
}

func (l *pmiLauncher) Place() (int, int, transport.Exchange) { return l.client.Rank, l.client.Size, l }
func (l *pmiLauncher) Finalize(ctx context.Context) error    { return l.client.Finalize(ctx) }
func (l *pmiLauncher) Close()                                { l.client.CloseFailed() }
func (l *pmiLauncher) MayKillCause() bool                    { return !l.client.TakesPeerErrors() }

// maxReportsPerSecond keeps launch from receiving a report from every rank about every other rank.
const maxReportsPerSecond = 8

// ReportPeerError sends each distinct error at most once a second.
func (l *pmiLauncher) ReportPeerError(peer int, dead bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.windowStart) > time.Second {
		l.windowStart = time.Now()
		l.reported = map[pmi.PeerError]bool{}
	}
	report := pmi.PeerError{Peer: peer, Dead: dead}
	if !l.reported[report] && len(l.reported) < maxReportsPerSecond {
		l.reported[report] = true
		l.client.Report(report)
	}
}

func (l *pmiLauncher) Abort(cause error) {
	if os.Getenv(jobenv.Job) == "" { // launch shows the message itself
		printAbort(l.client.Rank, cause)
	}
	l.client.Abort(1, cause.Error())
	os.Exit(1)
}

func (l *pmiLauncher) key(rank int) string { return fmt.Sprintf("onecopy-%d-%d", l.round, rank) }

// putAndFence starts a round. It stores the value if put is true, and then waits in a PMI barrier, after which all values can be read.
func (l *pmiLauncher) putAndFence(ctx context.Context, value []byte, put bool) error {
	l.round++
	if put {
		if err := l.client.Put(ctx, l.key(l.client.Rank), value); err != nil {
			return err
		}
	}
	if os.Getenv(jobenv.Job) != "" { // launch needs no timeout: it ends the job when a rank can no longer join
		return l.client.Barrier(ctx)
	}
	limited, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	err := l.client.Barrier(limited)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("not all ranks joined within %v: one has ended, or needs a longer %s", l.timeout, jobenv.JoinTimeout)
	}
	return err
}

func (l *pmiLauncher) Gather(ctx context.Context, value []byte) ([][]byte, error) {
	if err := l.putAndFence(ctx, value, l.client.Rank != 0); err != nil || l.client.Rank != 0 {
		return nil, err
	}
	values := [][]byte{value}
	for rank := 1; rank < l.client.Size; rank++ {
		value, err := l.client.Get(ctx, l.key(rank))
		if err != nil {
			return nil, fmt.Errorf("rank %d has not joined as a onecopy program: %w", rank, err)
		}
		values = append(values, value)
	}
	return values, nil
}

func (l *pmiLauncher) Broadcast(ctx context.Context, value []byte) ([]byte, error) {
	if err := l.putAndFence(ctx, value, l.client.Rank == 0); err != nil || l.client.Rank == 0 {
		return value, err
	}
	return l.client.Get(ctx, l.key(0))
}
