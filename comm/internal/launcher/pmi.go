package launcher

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/internal/pmi"
	"github.com/onecopy-hpc/onecopy/transport"
)

// pmiLauncher exchanges values through the launcher's store. Only rank 0 reads every rank's,
// so the requests grow with the size of the job and not with its square.
type pmiLauncher struct {
	client   *pmi.Client
	timeout  time.Duration
	round    int // keys can be used only once
	reporter reporter
}

func (l *pmiLauncher) Place() (int, int, transport.Exchange) { return l.client.Rank, l.client.Size, l }
func (l *pmiLauncher) Finalize(ctx context.Context) error    { return l.client.Finalize(ctx) }
func (l *pmiLauncher) Close()                                { l.client.Resign() }
func (l *pmiLauncher) MayKillCause() bool                    { return !l.client.TakesPeerErrors() }

func (l *pmiLauncher) ReportPeerError(peer int, dead bool) {
	l.reporter.report(l.client, pmi.PeerError{Peer: peer, Dead: dead})
}

func (l *pmiLauncher) Abort(cause error) {
	if os.Getenv(jobenv.Job) == "" { // launch shows the message itself
		printAbort(l.client.Rank, cause)
	}
	l.client.Abort(1, cause.Error())
	os.Exit(1)
}

func (l *pmiLauncher) key(rank int) string { return fmt.Sprintf("onecopy-%d-%d", l.round, rank) }

// publish starts a round, in which this rank may put a value, and waits until all ranks' values can be read.
func (l *pmiLauncher) publish(ctx context.Context, value []byte, put bool) error {
	l.round++
	if put {
		if err := l.client.Put(ctx, l.key(l.client.Rank), value); err != nil {
			return err
		}
	}
	if os.Getenv(jobenv.Job) != "" { // launch itself ends a job that a rank cannot join any more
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
	if err := l.publish(ctx, value, l.client.Rank != 0); err != nil || l.client.Rank != 0 {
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
	if err := l.publish(ctx, value, l.client.Rank == 0); err != nil || l.client.Rank == 0 {
		return value, err
	}
	return l.client.Get(ctx, l.key(0))
}
