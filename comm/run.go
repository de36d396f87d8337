package comm

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/bootstrap"
	"github.com/onecopy-hpc/onecopy/internal/gclimit"
	"github.com/onecopy-hpc/onecopy/internal/group"
	"github.com/onecopy-hpc/onecopy/internal/lane"
	"github.com/onecopy-hpc/onecopy/transport"
)

// job is what all of a rank's communicators share.
type job struct {
	endpoint *transport.Endpoint
	launcher bootstrap.Launcher
	world    *Comm

	peerLeftAt atomic.Pointer[time.Time] // when an operation last failed because a live peer had left
}

// Init joins the job and returns the communicator of all its ranks. End with Finalize, and defer Close.
func Init(ctx context.Context, opts ...Option) (*Comm, error) {
	s, err := readSettings(opts)
	if err != nil {
		return nil, err
	}
	return joinJob(ctx, s)
}

func joinJob(ctx context.Context, s settings) (*Comm, error) {
	j := &job{launcher: s.launcher}
	s.OnPeerError = j.notePeerError
	endpoint, err := transport.Open(ctx, s.Config)
	if err != nil {
		s.launcher.Close()
		return nil, fmt.Errorf("joining the job as rank %d of %d: %w", s.Rank, s.Size, err)
	}
	gclimit.Start()
	j.endpoint = endpoint
	j.world = j.newComm(group.World(endpoint))
	return j.world, nil
}

// Run joins the job, calls fn and finalizes. If fn returns an error or panics, this rank has failed,
// and Run returns that error, or the panic with its stack. A dead peer does not end fn's context.
func Run(fn func(context.Context, *Comm) error, opts ...Option) (err error) {
	s, err := readSettings(opts)
	if err != nil {
		return err
	}
	ctx := s.ctx
	world, err := joinJob(ctx, s)
	if err != nil {
		return err
	}
	defer func() {
		if value := recover(); value != nil {
			err = panicError(world.Rank(), value)
		}
		if err != nil && !world.closed.Load() && s.launcher.MayKillCause() {
			world.job.protectFirstError(ctx, err)
		}
		_ = world.Close()
	}()
	if err := fn(ctx, world); err != nil {
		return err
	}
	return world.Finalize(ctx)
}

func panicError(rank int, value any) error {
	cause, ok := value.(error)
	if !ok {
		cause = fmt.Errorf("%v", value)
	}
	return fmt.Errorf("rank %d: panic: %w\n\n%s", rank, cause, debug.Stack())
}

// Finalize waits for the communicator's open collectives, and until every live rank has called it too, and closes the
// communicator. On the world it delivers this rank's sends, and ends its part in the job in good order.
// If ctx ends first, Finalize acts as Close.
//
// Call Finalize when the rank has succeeded, and defer Close for all other cases.
// If Finalize itself is deferred, as in "defer world.Finalize(ctx)", it also acts as Close during a panic.
func (c *Comm) Finalize(ctx context.Context) error {
	if c.finalized.Load() {
		return nil
	}
	defer func() { _ = c.Close() }()
	if value := recover(); value != nil {
		panic(value)
	}
	if err := c.finalize(ctx); err != nil {
		return fmt.Errorf("finalizing: %w", err)
	}
	c.finalized.Store(true)
	return nil
}

func (c *Comm) finalize(ctx context.Context) error {
	if c.closed.Load() {
		return ErrClosed
	}
	if err := c.group.CheckNotInLoader(); err != nil {
		return err
	}
	// Other ranks may need this one in its open collectives.
	if err := c.group.DrainCalls(ctx); err != nil {
		return err
	}
	if err := c.awaitLiveRanks(ctx); err != nil || c != c.job.world {
		return err
	}
	if err := c.job.endpoint.Leave(); err != nil {
		return err
	}
	return c.job.launcher.Finalize(ctx)
}

// awaitLiveRanks returns once every live rank has called it. It has lanes of its own, since the others may be broken or in use.
// It tries a barrier first, and falls back on the slower agreement if a rank has died.
func (c *Comm) awaitLiveRanks(ctx context.Context) error {
	barrier, agreement := channelFor("Finalize", c.group, lane.FinalBarrier), channelFor("Finalize", c.group, lane.FinalAgreement)
	c.group.Retire(lane.FinalBarrier, lane.FinalAgreement, lane.RMAPassive)
	if err := c.collectives.BarrierOn(ctx, barrier); err == nil {
		// All ranks have come, so any that go on to the agreement can do without this rank.
		return nil
	}
	barrier.Close()
	_, err := agree(ctx, c.group, agreement, participant{})
	return err
}

// Close frees the communicator on this rank, and ends its unfinished operations with ErrClosed. It never waits for
// a peer, and may be called again. Closing the world without Finalize fails this rank.
func (c *Comm) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	if c == c.job.world {
		c.job.launcher.Close()
		c.group.Spares.Clear()
		return c.job.endpoint.Close()
	}
	c.group.Close()
	if g := c.shrinkGroup.Load(); g != nil {
		g.Close()
	}
	return nil
}

// Abort ends the whole job with a failure, and shows err. It does not return.
func (c *Comm) Abort(err error) {
	if err == nil {
		err = errors.New("no reason given")
	}
	c.job.launcher.Abort(err)
}
