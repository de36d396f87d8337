// Package agent starts the ranks of one node, relays their PMI requests and output, and leaves nothing running.
// All decisions about the job are the controller's.
//
//	controller ── reaper ── agent ── ranks, in the agent's process group or each in a session ── whatever they start
//
// The reaper and the agent are subreapers, so no process can leave their tree. Whoever dies, another cleans up:
//
//	the controller   the agent reads the end of its input, and kills its descendants
//	the agent   the reaper inherits them and kills them
//	the reaper  the controller closes the agent's input
//	the network the agent misses the controller's heartbeats and exits, and the reaper kills what it leaves
//	all three   the kernel kills the ranks and their process groups (see tripwire)
package agent

import (
	"context"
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
	"github.com/onecopy-hpc/onecopy/internal/pmi"
)

type agent struct {
	spec       wire.Spec
	controller *wire.Conn
	outputs    [wire.Streams]*output
	input      chan []byte // for a rank 0 that is not on the controller's host
	values     pmi.Cache
	relays     sync.WaitGroup // the goroutines that send what ranks write
	oom        oom.Watch      // for the main goroutine only

	terminals       terminals // for the main goroutine only
	tripwire        tripwire  // for the main goroutine only
	openMPISettings *os.File  // kept open after a refusal, so that its writers wait; see refuseOpenMPI

	mu    sync.Mutex
	ranks map[int]*rank // by number
	byPid map[int]*rank // those not yet reaped; for the main goroutine only
}

// serve runs the agent until the job is over or the controller is lost.
func serve() error {
	runtime.LockOSThread() // a rank's parent-death signal comes when the thread that started it ends
	a := &agent{controller: wire.NewConn(os.Stdin, os.Stdout), ranks: map[int]*rank{}, byPid: map[int]*rank{}, oom: oom.Begin()}
	a.input = make(chan []byte, wire.Window)
	a.controller.Greet()
	var err error
	if a.spec, err = a.controller.ReceiveSpec(); err != nil {
		return err
	}
	unix.CloseOnExec(a.spec.StdinFD)
	if a.spec.Silence > 0 {
		go a.controller.Beat(context.Background(), a.spec.Silence)
		go a.exitOnSilence()
	}
	a.tripwire, err = newTripwire()
	if err != nil {
		return fmt.Errorf("tying the ranks to the agent: %w", err)
	}
	if a.spec.Size > 1 {
		_ = a.refuseOpenMPI() // it fails only where /proc is another pid namespace's, which must not stop other programs
	}
	a.terminals = newTerminals(a.spec.Terminals)
	for stream := range wire.Streams {
		a.outputs[stream] = newOutput(a.controller, stream, a.spec.ShowPrompts)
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
			a.controller.Send(wire.Frame{Kind: wire.Done})
			return nil
		}
	}
}

// exitOnSilence does not leave it to the main goroutine, which may be stuck in sending to the lost controller.
func (a *agent) exitOnSilence() {
	a.controller.AwaitSilence(context.Background(), a.spec.Silence)
	fmt.Fprintf(os.Stderr, "its agent heard nothing from launch for %v (--host-timeout)\n", a.spec.Silence)
	os.Exit(1)
}

// listen serves the controller's frames until it is gone, and passes on those that concern processes.
func (a *agent) listen(orders chan<- wire.Frame) error {
	for {
		f, err := a.controller.Receive()
		if err != nil {
			return err
		}
		switch f.Kind {
		case wire.Reply:
			for _, number := range a.values.Reply(f.Rank, string(f.Data)) {
				a.mu.Lock()
				r := a.ranks[number]
				a.mu.Unlock()
				r.reply(f.Data)
			}
		case wire.Written:
			a.outputs[f.Value].written()
		case wire.Inspect:
			go a.sendPages()
		case wire.Input:
			a.input <- f.Data
		case wire.Signal:
			if number := syscall.Signal(f.Value); number == unix.SIGSTOP || number == unix.SIGCONT {
				a.controller.Excuse(number == unix.SIGSTOP) // the controller stops with its job
			}
			orders <- f
		default:
			orders <- f
		}
	}
}

// supervise starts and reaps the ranks. After a Deadline or Linger frame it returns when that passes or no process is left.
func (a *agent) supervise(orders <-chan wire.Frame, lost <-chan error) error {
	childEnded := make(chan os.Signal, 1)
	signal.Notify(childEnded, unix.SIGCHLD)

	slackenTimers(a.spec.Count)
	programs, err := preparePrograms(a.spec)
	if err != nil {
		last := programs[len(programs)-1]
		a.notStarted(last, max(last.app.First, a.spec.First), err)
	} else {
		ownSessions := programs.wantOwnSessions(a.spec.Count)
		for _, p := range programs {
			p.ownSession = ownSessions
		}
		a.controller.Send(wire.Frame{Kind: wire.Ready})
	}

	// Starting is one case among the others, so that a failure does not wait for hundreds of ranks to start.
	var toStart chan int
	var deadline <-chan time.Time
	var lingering *linger
	for {
		select {
		case number := <-toStart:
			program := programs.of(number)
			if err := a.start(program, number); err != nil {
				a.notStarted(program, number, err)
				toStart = nil
			}
			continue
		case f := <-orders:
			switch f.Kind {
			case wire.Begin:
				toStart = make(chan int, a.spec.Count)
				for i := range a.spec.Count {
					toStart <- a.spec.First + i
				}
			case wire.Signal:
				signalDescendants(syscall.Signal(f.Value))
			default:
				grace := time.Duration(f.Value) * time.Millisecond
				if toStart, deadline, lingering = nil, time.After(grace), nil; f.Kind == wire.Linger {
					lingering = newLinger(a.outputs[:], a.spec.Count, grace)
				}
			}
		case <-childEnded:
		case <-deadline:
			if lingering != nil && lingering.isHeldUp() {
				deadline = time.After(lingering.grace)
				continue
			}
			a.controller.Send(wire.Frame{Kind: wire.Overdue})
			return nil
		case err := <-lost:
			return err
		}
		if left := reap(a.ended); !left && deadline != nil {
			return nil
		}
	}
}

func (a *agent) notStarted(p *program, number int, err error) {
	status, reason := p.explain(err)
	a.controller.Send(wire.Frame{Kind: wire.NotStarted, Rank: number, Value: status, Data: []byte(reason)})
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
