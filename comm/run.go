package comm

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/bootstrap"
	"github.com/onecopy-hpc/onecopy/internal/gclimit"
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
	return join(ctx, s)
}

func join(ctx context.Context, s settings) (*Comm, error) {
	j := &job{launcher: s.launcher}
	s.OnPeerError = j.notePeerError
	endpoint, err := transport.Open(ctx, s.Config)
	if err != nil {
		s.launcher.Close()
		return nil, fmt.Errorf("joining the job as rank %d of %d: %w", s.Rank, s.Size, err)
	}
	gclimit.Start()
	j.endpoint = endpoint
	j.world = j.newComm(endpoint.World())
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
	world, err := join(ctx, s)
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

// Finalize waits until every live rank has called it too, and closes the communicator. On the world it delivers
// this rank's sends, and ends its part in the job in good order. If ctx ends first, or a panic is unwinding
// the caller, it is Close.
func (c *Comm) Finalize(ctx context.Context) (err error) {
	if c.finalized.Load() {
		return nil
	}
	defer func() { _ = c.Close() }()
	if c.closed.Load() {
		return fmt.Errorf("finalizing: %w", ErrClosed)
	}
	if panicking() {
		return errors.New("finalizing during a panic")
	}
	if err := c.checkNotInLoader(); err != nil {
		return fmt.Errorf("finalizing: %w", err)
	}
	if err = c.awaitLiveRanks(ctx); err == nil && c == c.job.world {
		if err = c.job.endpoint.Leave(); err == nil {
			err = c.job.launcher.Finalize(ctx)
		}
	}
	if err != nil {
		return fmt.Errorf("finalizing: %w", err)
	}
	c.finalized.Store(true)
	return nil
}

// awaitLiveRanks has channels of its own, since the others may be broken or in use.
func (c *Comm) awaitLiveRanks(ctx context.Context) error {
	barrier, rollCall := channelFor("Finalize", c.group, laneLastBarrier), channelFor("Finalize", c.group, laneLastRollCall)
	c.group.Retire(barrier, rollCall, c.group.Channel(laneProtocol))
	if err := c.barrierOn(ctx, barrier); err == nil {
		// All have come, so any who still call the roll can do without this rank.
		return nil
	}
	barrier.Close()
	_, err := callRoll(ctx, c.group, rollCall, attendee{})
	return err
}

// panicking reports whether the caller runs as a deferred function of a goroutine that panics.
// Unlike recover, it works at any depth and leaves the panic alone.
func panicking() bool {
	callers := make([]uintptr, 32)
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)])
	for {
		frame, more := frames.Next()
		if frame.Function == "runtime.gopanic" || !more {
			return frame.Function == "runtime.gopanic"
		}
	}
}

// Close frees the communicator on this rank, and ends its unfinished operations with ErrClosed. It never waits for
// a peer, and may be called again. Closing the world without Finalize fails this rank.
func (c *Comm) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	if c == c.job.world {
		c.job.launcher.Close()
		return c.job.endpoint.Close()
	}
	c.group.Close()
	if group := c.shrinkGroup.Load(); group != nil {
		group.Close()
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
