package launcher

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/transport"
)

// fileLauncher is a launcher that only starts the ranks. They meet through a file.
type fileLauncher struct {
	seat
	rendezvous *transport.Rendezvous
}

func newFileLauncher(s seat, config transport.Config, timeout time.Duration) (*fileLauncher, error) {
	meeting := transport.Meeting{
		Directory: os.Getenv(jobenv.RendezvousDir), Job: s.job, OneNode: s.oneNode, Timeout: timeout,
		Aborted: func() { os.Exit(1) },
	}
	if meeting.Directory == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return nil, s.advise(fmt.Errorf("%w: %w", transport.ErrNoMeeting, err))
		}
		meeting.Directory = filepath.Join(cache, "onecopy", "rendezvous")
	}
	config.Rank, config.Size = s.rank, s.size
	return &fileLauncher{s, transport.NewRendezvous(config, meeting)}, nil
}

func (s seat) advise(err error) error {
	if !errors.Is(err, transport.ErrNoMeeting) {
		return err
	}
	return fmt.Errorf("%w\nEvery rank must run a onecopy program and see that directory (%s sets it, and %s the wait). "+
		"With %s no directory is needed", err, jobenv.RendezvousDir, jobenv.JoinTimeout, s.remedy)
}

func (l *fileLauncher) Place() (int, int, transport.Exchange) { return l.rank, l.size, l }
func (l *fileLauncher) Finalize(context.Context) error        { return nil }
func (l *fileLauncher) Close()                                { l.rendezvous.Close() }
func (l *fileLauncher) ReportPeerError(int, bool)             {}
func (l *fileLauncher) MayKillCause() bool                    { return true }

// Abort tells the other ranks itself, since srun by default lets them run on when one fails.
func (l *fileLauncher) Abort(cause error) {
	printAbort(l.rank, cause)
	l.rendezvous.Abort()
	os.Exit(1)
}

func (l *fileLauncher) Gather(ctx context.Context, value []byte) ([][]byte, error) {
	values, err := l.rendezvous.Gather(ctx, value)
	return values, l.advise(err)
}

func (l *fileLauncher) Broadcast(ctx context.Context, value []byte) ([]byte, error) {
	value, err := l.rendezvous.Broadcast(ctx, value)
	return value, l.advise(err)
}
