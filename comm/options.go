package comm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/bootstrap"
	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/internal/ports"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport"
)

// The settings of a rank for which neither an option nor the environment gives one.
const (
	DefaultRecvBudget  = 16 * size.MiB
	DefaultPeerTimeout = time.Minute
)

// Option is a setting of Run or Init. It takes precedence over the environment.
type Option func(*settings)

type settings struct {
	transport.Config
	launcher bootstrap.Launcher // nil until found
	ctx      context.Context
}

// WithRecvBudget sets the memory that this rank may spend on unexpected messages, their envelopes included.
// With 0 every send waits for its receive, which shows whether a program depends on buffering.
// The default is ONECOPY_RECV_BUDGET, or else DefaultRecvBudget.
func WithRecvBudget(bytes int64) Option { return func(s *settings) { s.RecvBudget = bytes } }

// WithPeerTimeout sets how long a rank on another node may be silent before it counts as dead: at least a second,
// or 0 for never. A rank that computes is not silent; one that is stopped, as in a debugger, is.
// The default is ONECOPY_PEER_TIMEOUT, or else DefaultPeerTimeout.
func WithPeerTimeout(timeout time.Duration) Option {
	return func(s *settings) { s.PeerTimeout = timeout }
}

// WithContext gives Run the context for joining, for its function and for finalizing. Init ignores it.
func WithContext(ctx context.Context) Option { return func(s *settings) { s.ctx = ctx } }

// WithPlace joins a job that the program has arranged itself, whatever launcher started it.
// Ranks are on one node if they can share memory and give the same node. Abort then panics instead of exiting.
func WithPlace(rank, size int, node string, exchange transport.Exchange) Option {
	return func(s *settings) {
		s.Node = node
		s.launcher = bootstrap.Given{Rank: rank, Size: size, Exchange: exchange}
	}
}

// WithInProcess says whether other ranks of the job are goroutines of this process, as they may be with WithPlace.
// A rank that waits then lets them run at once, where it would otherwise poll for up to a millisecond first.
// The default is false, except under package commtest.
func WithInProcess(inProcess bool) Option { return func(s *settings) { s.InProcess = inProcess } }

func readSettings(opts []Option) (settings, error) {
	s := settings{ctx: context.Background(), Config: transport.Config{
		RecvBudget: DefaultRecvBudget, PeerTimeout: DefaultPeerTimeout,
		// Slurm nodes that share a kernel are still charged apart.
		Node: cmp.Or(os.Getenv(jobenv.Node), os.Getenv("SLURMD_NODENAME")), Interface: os.Getenv(jobenv.Interface),
	}}
	err := errors.Join(
		fromEnv(jobenv.RecvBudget, &s.RecvBudget, size.Parse),
		fromEnv(jobenv.PeerTimeout, &s.PeerTimeout, parseTime),
		fromEnv(jobenv.KeepThreadsInPlace, &s.KeepThreadsInPlace, parseSwitch),
		fromEnv(jobenv.PortRange, &s.Ports, ports.Parse))
	if err != nil {
		return s, err
	}
	for _, opt := range opts {
		opt(&s)
	}
	if s.launcher == nil {
		s.launcher, err = bootstrap.Find(s.Config)
		if err != nil {
			return s, err
		}
	}
	s.Rank, s.Size, s.Exchange = s.launcher.Place()
	return s, nil
}

// fromEnv parses an environment variable into a setting, unless the variable is empty.
func fromEnv[T any](name string, setting *T, parse func(string) (T, error)) (err error) {
	text := strings.TrimSpace(os.Getenv(name))
	if text == "" {
		return nil
	}
	*setting, err = parse(text)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// parseTime and parseSwitch say what to write, which the errors of the standard library do not.
func parseTime(text string) (time.Duration, error) {
	duration, err := time.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("%q is not a time such as 90s or 10m", text)
	}
	return duration, nil
}

func parseSwitch(text string) (bool, error) {
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, fmt.Errorf("%q is not 1 or 0", text)
	}
	return on, nil
}
