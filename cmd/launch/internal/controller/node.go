package controller

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/agent"
	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/place"
	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
)

// srunTimeout is the least time that a Slurm step gets to start, since Slurm may first run a prolog.
const srunTimeout = 5 * time.Minute

// node is the controller's side of one agent. Frames can be sent at any time; they are queued until the agent has
// greeted.
type node struct {
	place.Node
	*wire.Conn
	spec         wire.Spec
	sendQueue    *sendQueue
	connected    atomic.Bool
	unackedInput chan struct{} // a semaphore, with a token for each Input frame that is not yet acknowledged

	mu   sync.Mutex // orders startRemote and close
	link *link      // nil until the link is started
}

func newNode(where place.Node, spec wire.Spec) *node {
	n := &node{Node: where, spec: spec, sendQueue: newSendQueue(), unackedInput: make(chan struct{}, wire.Window)}
	n.Conn = wire.NewConn(n, n.sendQueue)
	return n
}

// Read reads what the agent sends.
func (n *node) Read(p []byte) (int, error) { return n.link.output.Read(p) }

// startLocal starts an agent on this machine. No other process may be started meanwhile, because it would inherit the
// copy of the standard input and the huge page setting.
func (n *node) startLocal() (err error) {
	if n.First == 0 {
		// Rank 0 inherits the descriptor itself. A relay would consume input that the rank never reads, and would hide
		// whether the input is a terminal or a file.
		n.spec.StdinFD, err = unix.Dup(unix.Stdin)
		if err != nil {
			return err
		}
		defer unix.Close(n.spec.StdinFD)
	}
	n.spec.AllowHugePages, err = agent.WithoutHugePages(func() (err error) {
		n.link, err = startLink(agent.ReaperCommand(), false)
		return err
	})
	return err
}

// startRemote starts ssh or srun, unless ctx has ended.
func (n *node) startRemote(ctx context.Context, ssh string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	cmd, err := remoteCommand(n.Node, ssh)
	if err := errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	n.link, err = startLink(cmd, true)
	return err
}

// connect starts a remote node's link, and waits for the agent's greeting. If ctx ends first, it closes a remote link.
func (n *node) connect(ctx context.Context, ssh string) error {
	if n.Route == place.Local {
		return n.AwaitGreeting()
	}
	if err := n.startRemote(ctx, ssh); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { n.link.close(0) })()
	timeout := n.spec.Silence
	if n.Route == place.Srun {
		timeout = max(timeout, srunTimeout)
	}
	return n.readWithTimeout(timeout, n.AwaitGreeting)
}

// readWithTimeout calls read, which reads from a remote link, and closes the link if nothing arrives for the timeout.
// If read fails, readWithTimeout returns the underlying cause, such as ssh's error message, instead of the read error.
func (n *node) readWithTimeout(timeout time.Duration, read func() error) error {
	ctx, cancel := context.WithCancel(context.Background())
	var silent atomic.Bool
	go func() {
		if n.AwaitSilence(ctx, timeout) {
			silent.Store(true)
			n.link.close(0)
			_ = n.link.output.Close()
		}
	}()
	err := read()
	cancel()
	switch _, violated := errors.AsType[wire.ProtocolError](err); {
	case err == nil:
		return nil
	case silent.Load():
		return fmt.Errorf("no answer for %v (--host-timeout)", timeout)
	case violated:
		n.link.close(0)
		return err
	}
	n.link.close(closeTimeout)
	if n.Route == place.Srun {
		return errors.New(n.link.exitReason(2)) // srun's last line only says that the task has exited
	}
	return errors.New(n.link.exitReason(1))
}

// serve exchanges frames with an agent that has greeted, until the agent has finished or is lost.
func (n *node) serve(sinks *sinks, frames chan<- wire.Frame) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer sinks.release(n)
	n.connected.Store(true)
	defer n.connected.Store(false)
	go func() {
		wire.NewConn(nil, n.link.input).Send(n.spec.Frame()) // the Start frame must precede the queued frames
		n.sendQueue.drain(ctx, n.link.input)
	}()
	if n.Route == place.Local {
		if err := n.read(sinks, frames); err != nil {
			return errors.New("its agent has died")
		}
		return nil
	}
	go n.SendHeartbeats(ctx, n.spec.Silence)
	return n.readWithTimeout(n.spec.Silence, func() error { return n.read(sinks, frames) })
}

// read checks the agent's frames and passes them to the sinks or the event loop, until the Done frame.
func (n *node) read(sinks *sinks, frames chan<- wire.Frame) error {
	for {
		f, err := n.Receive()
		switch {
		case err != nil:
			return err
		case f.Kind == wire.Done:
			return nil
		case f.Kind == wire.Ready:
			n.link.stderr.take() // discard the login banner, which must not be reported as the cause of a later loss
			frames <- f
		case f.Kind == wire.DeadlineExceeded, f.Kind == wire.StatusPages && f.Rank == n.First:
			frames <- f
		case f.Kind == wire.InputAck && len(n.unackedInput) > 0:
			<-n.unackedInput
		case f.Kind < wire.Request || f.Kind > wire.Output || !n.HasRank(f.Rank),
			f.Kind == wire.Output && f.Value >= int(wire.Streams):
			return wire.ErrGarbled
		case f.Kind == wire.Output:
			sinks.streams[f.Value].queue <- chunk{f.Data, f.Rank, n}
		default:
			frames <- f
		}
	}
}

// forwardInput sends input to a remote rank 0, as fast as the rank reads it. An empty frame marks the end.
func (n *node) forwardInput(input io.Reader) error {
	buffer := make([]byte, 32<<10)
	for {
		n.unackedInput <- struct{}{}
		count, err := io.ReadAtLeast(input, buffer, 1)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		n.Send(wire.Frame{Kind: wire.Input, Data: buffer[:count]})
		if count == 0 {
			return nil
		}
	}
}

// close kills whatever still runs on the node, and waits for the link to exit.
func (n *node) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.link != nil {
		n.link.close(closeTimeout)
	}
}
