// Package agent starts the ranks of one node, relays their PMI requests and output, and leaves nothing running.
// All decisions about the job are the front's.
//
//	front ── keeper ── agent ── ranks, in the agent's process group ── whatever they start
//
// The keeper and the agent are subreapers, so no process can leave their tree. Whoever dies, another cleans up:
//
//	the front   the agent reads the end of its input, and kills its descendants
//	the agent   the keeper inherits them and kills them
//	the keeper  the front closes the agent's input
//	all three   the kernel kills the ranks and their process group (see armTripwire)
package agent

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
	"github.com/onecopy-hpc/onecopy/internal/oom"
)

type agent struct {
	spec    wire.Spec
	front   *wire.Conn
	outputs [wire.Streams]*output
	relays  sync.WaitGroup // the goroutines that send what ranks write
	oom     oom.Watch      // for the main goroutine only

	mu    sync.Mutex
	ranks map[int]*rank // by number
	byPid map[int]*rank // those not yet reaped; for the main goroutine only
}

// serve runs the agent until the job is over or the front is lost.
func serve() error {
	runtime.LockOSThread() // a rank's parent-death signal comes when the thread that started it ends
	a := &agent{front: wire.NewConn(os.Stdin, os.Stdout), ranks: map[int]*rank{}, byPid: map[int]*rank{}, oom: oom.Begin()}
	var err error
	if a.spec, err = a.front.ReceiveSpec(); err != nil {
		return err
	}
	unix.CloseOnExec(a.spec.StdinFD)
	if err := armTripwire(); err != nil {
		return fmt.Errorf("tying the ranks to the agent: %w", err)
	}
	for stream := range wire.Streams {
		a.outputs[stream] = newOutput(a.front, stream)
	}

	orders, lost := make(chan wire.Frame, 64), make(chan error, 1)
	go func() { lost <- a.listen(orders) }()
	if err := a.supervise(orders, lost); err != nil {
		return err
	}
	if err := killDescendants(a.ended); err != nil {
		return err
	}

	sent := make(chan struct{})
	go func() {
		a.relays.Wait()
		close(sent)
	}()
	for {
		select {
		case <-orders: // nobody is left to signal
		case err := <-lost:
			return err
		case <-sent:
			a.front.Send(wire.Frame{Kind: wire.Done})
			return nil
		}
	}
}

// listen serves the front's frames until it is gone, and passes on those that concern processes.
func (a *agent) listen(orders chan<- wire.Frame) error {
	for {
		f, err := a.front.Receive()
		if err != nil {
			return err
		}
		switch f.Kind {
		case wire.Reply:
			a.mu.Lock()
			r := a.ranks[f.Rank]
			a.mu.Unlock()
			r.reply(f.Data)
		case wire.Written:
			a.outputs[f.Value].written()
		default:
			orders <- f
		}
	}
}

// supervise starts and reaps the ranks. After a Deadline frame it returns when that passes or no process is left.
func (a *agent) supervise(orders <-chan wire.Frame, lost <-chan error) error {
	childEnded := make(chan os.Signal, 1)
	signal.Notify(childEnded, unix.SIGCHLD)

	// Starting is one case among the others, so that a failure does not wait for hundreds of ranks to start.
	toStart := make(chan int, a.spec.Count)
	for i := range a.spec.Count {
		toStart <- a.spec.First + i
	}
	program := newProgram(a.spec)

	var deadline <-chan time.Time
	for {
		select {
		case number := <-toStart:
			if err := a.start(program, number); err != nil {
				status, reason := program.explain(err)
				a.front.Send(wire.Frame{Kind: wire.NotStarted, Rank: number, Value: status, Data: []byte(reason)})
				toStart = nil
			}
			continue
		case f := <-orders:
			if f.Kind == wire.Signal {
				signalDescendants(syscall.Signal(f.Value))
			} else {
				toStart, deadline = nil, time.After(time.Duration(f.Value)*time.Millisecond)
			}
		case <-childEnded:
		case <-deadline:
			a.front.Send(wire.Frame{Kind: wire.Overdue})
			return nil
		case err := <-lost:
			return err
		}
		if left := reap(a.ended); !left && deadline != nil {
			return nil
		}
	}
}

func (a *agent) ended(pid int, status unix.WaitStatus) {
	if r, ok := a.byPid[pid]; ok {
		delete(a.byPid, pid)
		r.ended(exit{status, a.likelyCause(status)})
	}
}

func (a *agent) likelyCause(status unix.WaitStatus) string {
	if status.Signal() == unix.SIGKILL {
		if event := a.oom.Claim(); event != nil {
			return fmt.Sprintf("likely for running out of memory (%s)", event.Figures())
		}
	}
	return ""
}
