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

// srunPatience is the least time that a step gets to start, since Slurm may first run a prolog.
const srunPatience = 5 * time.Minute

// node is the controller's side of one agent. Frames can be sent at any time, and leave once the agent has greeted.
type node struct {
	place.Node
	*wire.Conn
	spec      wire.Spec
	outbox    *outbox
	connected atomic.Bool
	untaken   chan struct{} // a token for each Input frame that rank 0's pipe has not taken

	mu   sync.Mutex
	link *link // nil until it is started
}

func newNode(where place.Node, spec wire.Spec) *node {
	n := &node{Node: where, spec: spec, outbox: newOutbox(), untaken: make(chan struct{}, wire.Window)}
	n.Conn = wire.NewConn(n, n.outbox)
	return n
}

// Read reads what the agent sends.
func (n *node) Read(p []byte) (int, error) { return n.link.output.Read(p) }

// startHere starts an agent on this machine. No other process may be started meanwhile.
func (n *node) startHere() (err error) {
	if n.First == 0 {
		// Rank 0 gets the descriptor itself. A relay would read input that the rank never asks for,
		// and hide that it is a terminal or a file.
		if n.spec.StdinFD, err = unix.Dup(unix.Stdin); err != nil {
			return err
		}
		defer unix.Close(n.spec.StdinFD)
	}
	n.spec.AllowHugePages, err = agent.WithoutHugePages(func() (err error) {
		n.link, err = startLink(agent.Command(), false)
		return err
	})
	return err
}

// startThere starts ssh or srun, unless ctx has ended.
func (n *node) startThere(ctx context.Context, ssh string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	cmd, err := remoteCommand(n.Node, ssh)
	if err = errors.Join(err, ctx.Err()); err == nil {
		n.link, err = startLink(cmd, true)
	}
	return err
}

// reach returns when the agent has greeted. If ctx ends first, it drops the link.
func (n *node) reach(ctx context.Context, ssh string) error {
	if n.Route == place.Local {
		return n.AwaitGreeting()
	}
	if err := n.startThere(ctx, ssh); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { n.link.close(0) })()
	patience := n.spec.Silence
	if n.Route == place.Srun {
		patience = max(patience, srunPatience)
	}
	return n.watched(patience, n.AwaitGreeting)
}

// watched runs a function that reads from a remote link, and drops the link if that falls silent.
// It replaces the function's error with the cause.
func (n *node) watched(silence time.Duration, read func() error) error {
	ctx, cancel := context.WithCancel(context.Background())
	var silent atomic.Bool
	go func() {
		if n.AwaitSilence(ctx, silence) {
			silent.Store(true)
			n.link.close(0)
			_ = n.link.output.Close()
		}
	}()
	err := read()
	cancel()
	switch _, violated := errors.AsType[wire.Violation](err); {
	case err == nil:
		return nil
	case silent.Load():
		return fmt.Errorf("no answer for %v (--host-timeout)", silence)
	case violated:
		n.link.close(0)
		return err
	}
	n.link.close(hangUpPatience)
	if n.Route == place.Srun {
		return errors.New(n.link.lastWords(2)) // the very last only says that the task has ended
	}
	return errors.New(n.link.lastWords(1))
}

// serve speaks with an agent that has greeted, until it has finished its work or is lost.
func (n *node) serve(sinks *sinks, frames chan<- wire.Frame) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer sinks.release(n)
	n.connected.Store(true)
	defer n.connected.Store(false)
	go func() {
		wire.NewConn(nil, n.link.input).Send(n.spec.Frame()) // ahead of all that waits in the outbox
		n.outbox.deliver(ctx, n.link.input)
	}()
	if n.Route == place.Local {
		if err := n.read(sinks, frames); err != nil {
			return errors.New("its agent has died")
		}
		return nil
	}
	go n.Beat(ctx, n.spec.Silence)
	return n.watched(n.spec.Silence, func() error { return n.read(sinks, frames) })
}

// read passes on the agent's frames, up to its Done.
func (n *node) read(sinks *sinks, frames chan<- wire.Frame) error {
	for {
		f, err := n.Receive()
		switch {
		case err != nil:
			return err
		case f.Kind == wire.Done:
			return nil
		case f.Kind == wire.Ready:
			n.link.complaint.take() // a login's banner is not why the host is lost later
			frames <- f
		case f.Kind == wire.Overdue, f.Kind == wire.Pages && f.Rank == n.First:
			frames <- f
		case f.Kind == wire.Taken && len(n.untaken) > 0:
			<-n.untaken
		case f.Kind < wire.Request || f.Kind > wire.Output || f.Rank < n.First || f.Rank >= n.First+n.Count,
			f.Kind == wire.Output && f.Value >= int(wire.Streams):
			return wire.ErrGarbled
		case f.Kind == wire.Output:
			sinks.of[f.Value].queue <- chunk{f.Data, f.Rank, n}
		default:
			frames <- f
		}
	}
}

// feed sends input to a remote rank 0, as fast as it reads.
func (n *node) feed(input io.Reader) error {
	buffer := make([]byte, 32<<10)
	for {
		n.untaken <- struct{}{}
		count, err := io.ReadAtLeast(input, buffer, 1)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if n.Send(wire.Frame{Kind: wire.Input, Data: buffer[:count]}); count == 0 {
			return nil
		}
	}
}

// close ends whatever still runs on the node, and waits for that.
func (n *node) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.link != nil {
		n.link.close(hangUpPatience)
	}
}
