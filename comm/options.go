package comm

import (
	"context"
	"fmt"
	"os"

	"github.com/onecopy-hpc/onecopy/comm/internal/launcher"
	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport"
)

// DefaultRecvBudget is the budget of a rank that sets none.
const DefaultRecvBudget = 16 * size.MiB

// Option is a setting of Run or Init. It takes precedence over the environment.
type Option func(*settings)

type settings struct {
	transport.Config
	launcher launcher.Launcher // nil until found
	ctx      context.Context
}

// WithRecvBudget sets the memory that this rank may spend on messages that it has not asked for, envelopes included.
// With 0 every send waits for its receive, which shows whether a program depends on buffering.
// The default is ONECOPY_RECV_BUDGET, or else DefaultRecvBudget.
func WithRecvBudget(bytes int64) Option { return func(s *settings) { s.RecvBudget = bytes } }

// WithContext gives Run the context for joining, for its function and for finalizing. Init ignores it.
func WithContext(ctx context.Context) Option { return func(s *settings) { s.ctx = ctx } }

// WithPlace joins a job that the program has arranged itself, whatever launcher started it.
// Ranks are on one node if they can share memory and give the same node. Abort then panics instead of exiting.
func WithPlace(rank, size int, node string, exchange transport.Exchange) Option {
	return func(s *settings) {
		s.Node, s.launcher = node, launcher.Given{Rank: rank, Size: size, Exchange: exchange}
	}
}

func readSettings(opts []Option) (settings, error) {
	s := settings{ctx: context.Background(), Config: transport.Config{RecvBudget: DefaultRecvBudget}}
	var err error
	if text := os.Getenv(jobenv.RecvBudget); text != "" {
		if s.RecvBudget, err = size.Parse(text); err != nil {
			return s, fmt.Errorf("%s: %w", jobenv.RecvBudget, err)
		}
	}
	for _, opt := range opts {
		opt(&s)
	}
	if s.launcher == nil {
		if s.launcher, err = launcher.Find(); err != nil {
			return s, err
		}
	}
	s.Rank, s.Size, s.Exchange = s.launcher.Place()
	return s, nil
}
