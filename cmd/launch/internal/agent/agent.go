// Package agent starts the ranks of one node, relays their PMI requests and output, and leaves no process running.
// The controller makes all decisions about the job.
//
//	controller ── reaper ── agent ── ranks, in the agent's process group or each in a session ── their descendants
//
// The reaper and the agent are subreapers (PR_SET_CHILD_SUBREAPER), so no process can leave their tree.
// Whichever part is lost, another part cleans up:
//
//	the controller  the agent reads the end of its input, and kills its descendants
//	the agent       the reaper inherits the agent's descendants and kills them
//	the reaper      the controller closes the agent's input
//	the network     the agent misses the controller's heartbeats and exits, and the reaper kills the rest
//	all three       the kernel kills the ranks and their process groups (see killPipe)
package agent

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
	"github.com/onecopy-hpc/onecopy/internal/oom"
	"github.com/onecopy-hpc/onecopy/internal/pmi"
)

// agent is the state of the agent process.
type agent struct {
	spec       wire.Spec
	controller *wire.Conn
	outputs    [wire.Streams]*output
	input      chan []byte // for a rank 0 that is not on the controller's host
	values     pmi.Cache
	relays     sync.WaitGroup         // the goroutines that send what ranks write
	ranks      []atomic.Pointer[rank] // by local rank; nil until the rank has started

	// Only the main goroutine uses the remaining fields.
	oom             oom.Watch
	ownSessions     bool // each rank leads a POSIX session; see wantOwnSessions
	terminals       terminals
	killPipe        killPipe
	openMPISettings *os.File      // kept open after a refusal, so that its writers stay blocked; see refuseOpenMPI
	byPid           map[int]*rank // the ranks that have not been reaped
}

// runAgent runs the agent until the job is over or the controller is lost.
func runAgent() error {
	// The kernel sends a rank its parent-death signal when the thread that started the rank exits.
	runtime.LockOSThread()
	a := &agent{controller: wire.NewConn(os.Stdin, os.Stdout), byPid: map[int]*rank{}, oom: oom.Begin()}
	a.input = make(chan []byte, wire.Window)
	a.controller.Greet()
	spec, err := a.controller.ReceiveSpec()
	if err != nil {
		return err
	}
	a.spec = spec
	a.ranks = make([]atomic.Pointer[rank], spec.Count)
	unix.CloseOnExec(a.spec.StdinFD)
	if a.spec.Silence > 0 {
		go a.controller.SendHeartbeats(context.Background(), a.spec.Silence)
		go a.exitOnSilence()
	}
	a.killPipe, err = newKillPipe()
	if err != nil {
		return fmt.Errorf("tying the ranks to the agent: %w", err)
	}
	if a.spec.Size > 1 {
		// This fails only if /proc belongs to another PID namespace. Other programs must still start there.
		_ = a.refuseOpenMPI()
	}
	a.terminals = newTerminals(a.spec.Terminals)
	for stream := range wire.Streams {
		a.outputs[stream] = newOutput(a.controller, stream, a.spec.ShowPrompts)
	}

	commands := make(chan wire.Frame, 64)
	lost := make(chan error, 1)
	go func() { lost <- a.receive(commands) }()
	if err := a.supervise(commands, lost); err != nil {
		return err
	}
	if err := killDescendants(a.recordExit); err != nil {
		return err
	}

	sent := make(chan struct{})
	go func() {
		a.relays.Wait()
		close(sent)
	}()
	for {
		select {
		case <-commands: // no process is left to signal
		case err := <-lost:
			return err
		case <-sent:
			a.controller.Send(wire.Frame{Kind: wire.Done})
			return nil
		}
	}
}

// exitOnSilence exits the process when the controller's heartbeats stop. It does not hand that to the main goroutine,
// which may be blocked sending to the lost controller.
func (a *agent) exitOnSilence() {
	a.controller.AwaitSilence(context.Background(), a.spec.Silence)
	fmt.Fprintf(os.Stderr, "its agent heard nothing from launch for %v (--host-timeout)\n", a.spec.Silence)
	os.Exit(1)
}

// receive handles the controller's frames until the connection ends. It passes the frames that start, signal or kill
// processes to the main goroutine.
func (a *agent) receive(commands chan<- wire.Frame) error {
	for {
		f, err := a.controller.Receive()
		if err != nil {
			return err
		}
		switch f.Kind {
		case wire.Reply:
			for _, number := range a.values.Reply(f.Rank, string(f.Data)) {
				a.ranks[number-a.spec.First].Load().reply(f.Data)
			}
		case wire.OutputAck:
			a.outputs[f.Value].acknowledge()
		case wire.Inspect:
			go a.sendStatusPages()
		case wire.Input:
			a.input <- f.Data
		case wire.Signal:
			if number := syscall.Signal(f.Value); number == unix.SIGSTOP || number == unix.SIGCONT {
				a.controller.SetPeerStopped(number == unix.SIGSTOP) // the controller stops with its job
			}
			commands <- f
		default:
			commands <- f
		}
	}
}

// supervise starts and reaps the ranks. After a Deadline or Linger frame, it returns when the deadline passes or no
// process is left. It runs on the main goroutine.
func (a *agent) supervise(commands <-chan wire.Frame, lost <-chan error) error {
	childEnded := make(chan os.Signal, 1)
	signal.Notify(childEnded, unix.SIGCHLD)

	setTimerSlack(a.spec.Count * max(a.spec.SimulatedNodes, 1))
	programs, err := preparePrograms(a.spec)
	if err != nil {
		last := programs[len(programs)-1]
		a.reportNotStarted(last, max(last.app.First, a.spec.First), err)
	} else {
		a.ownSessions = programs.wantOwnSessions(a.spec.Count)
		a.controller.Send(wire.Frame{Kind: wire.Ready})
	}

	// Each turn of the loop starts at most one rank, so that a failure is handled without waiting for hundreds of ranks
	// to start.
	var toStart chan int
	var deadline <-chan time.Time
	var lingering *linger
	for {
		select {
		case number := <-toStart:
			program := programs.forRank(number)
			if err := a.start(program, number); err != nil {
				a.reportNotStarted(program, number, err)
				toStart = nil
			}
			continue
		case f := <-commands:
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
				toStart, lingering = nil, nil
				deadline = time.After(grace)
				if f.Kind == wire.Linger {
					lingering = newLinger(a.outputs[:], a.spec.Count, grace)
				}
			}
		case <-childEnded:
		case <-deadline:
			if lingering != nil && lingering.isBlockedOnReader() {
				deadline = time.After(lingering.grace)
				continue
			}
			a.controller.Send(wire.Frame{Kind: wire.DeadlineExceeded})
			return nil
		case err := <-lost:
			return err
		}
		hasChildren := reap(a.recordExit)
		if !hasChildren && deadline != nil {
			return nil
		}
	}
}

func (a *agent) reportNotStarted(p *program, number int, err error) {
	status, reason := p.explain(err)
	a.controller.Send(wire.Frame{Kind: wire.NotStarted, Rank: number, Value: status, Data: []byte(reason)})
}

// recordExit handles a reaped child. Children that are not ranks are adopted orphans, and are ignored.
func (a *agent) recordExit(pid int, status unix.WaitStatus) {
	if r, ok := a.byPid[pid]; ok {
		delete(a.byPid, pid)
		r.recordExit(status, a.likelyCause(status))
	}
}

// likelyCause returns a note for the user if the OOM killer has probably killed the rank, and otherwise "".
func (a *agent) likelyCause(status unix.WaitStatus) string {
	if status.Signal() == unix.SIGKILL {
		if event := a.oom.Claim(); event != nil {
			return fmt.Sprintf("likely for running out of memory (%s)", event.Figures())
		}
	}
	return ""
}
