package agent

import (
	"bufio"
	"cmp"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
	"github.com/onecopy-hpc/onecopy/internal/fdpass"
	"github.com/onecopy-hpc/onecopy/internal/pmi"
)

// replyTimeout bounds the wait for a rank that sends requests and never reads the replies.
const replyTimeout = time.Second

// rank is the agent's side of one started rank.
type rank struct {
	number int
	socket *os.File
	exit   chan wire.Frame // the Exited frame
}

// start starts one rank and the goroutines that relay what it writes. It runs on the main goroutine.
func (a *agent) start(p *program, number int) (err error) {
	var c descriptorPairs
	defer func() { c.release(err != nil) }()

	socket, rankSocket := c.add(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	stdout, rankStdout := c.add(a.terminals.open(wire.Stdout))
	stderr, rankStderr := (*os.File)(nil), rankStdout
	if !a.spec.MergeOutput {
		stderr, rankStderr = c.add(a.terminals.open(wire.Stderr))
	}
	if c.err != nil {
		return c.err
	}
	stdin := a.spec.StdinFD
	if number != 0 {
		stdin, err = unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	} else if stdin == 0 {
		stdin, err = relayInput(a.controller, a.input)
	}
	if err != nil {
		return err
	}
	defer unix.Close(stdin)
	if a.ownSessions {
		if err := a.killPipe.renew(); err != nil {
			return err
		}
	}
	pid, err := p.spawn(number, a.ownSessions, uintptr(stdin), rankStdout, rankStderr, rankSocket)
	if err != nil {
		return err
	}
	if a.ownSessions {
		_ = a.killPipe.arm(pid) // the group exists, since the rank has not been reaped
	}

	r := &rank{number: number, socket: socket, exit: make(chan wire.Frame, 1)}
	a.byPid[pid] = r
	a.ranks[number-a.spec.First].Store(r)
	a.relays.Go(func() { r.relayRequests(a.controller, &a.values) })
	a.relays.Go(func() { a.outputs[wire.Stdout].relay(number, stdout) })
	if stderr != nil {
		a.relays.Go(func() { a.outputs[wire.Stderr].relay(number, stderr) })
	}
	return nil
}

// relayRequests sends the rank's PMI lines and then its exit status. One goroutine sends both, so the controller has
// seen all of a rank's requests when it learns of the exit.
func (r *rank) relayRequests(controller *wire.Conn, values *pmi.Cache) {
	lines := bufio.NewReaderSize(r.socket, pmi.MaxLine)
	for {
		line, err := lines.ReadSlice('\n')
		if err != nil {
			break
		}
		reply, forward := values.Request(r.number, string(line))
		if forward {
			controller.Send(wire.Frame{Kind: wire.Request, Rank: r.number, Data: line})
		} else if reply != "" {
			r.reply([]byte(reply))
		}
	}
	_ = r.socket.Close()
	controller.Send(wire.Frame{Kind: wire.HungUp, Rank: r.number})
	controller.Send(<-r.exit)
}

func (r *rank) reply(line []byte) {
	_ = r.socket.SetWriteDeadline(time.Now().Add(replyTimeout))
	if _, err := r.socket.Write(line); os.IsTimeout(err) {
		_ = r.socket.Close()
	}
}

// recordExit hands the rank's exit status to relayRequests. It also shuts the socket down for reading, because the
// rank's children may hold it open. What the rank has already written can still be read.
func (r *rank) recordExit(status unix.WaitStatus, likelyCause string) {
	r.exit <- wire.Frame{Kind: wire.Exited, Rank: r.number, Value: int(status), Data: []byte(likelyCause)}
	_ = fdpass.Control(r.socket, func(fd int) error { return unix.Shutdown(fd, unix.SHUT_RD) }) // it may be closed already
}

// descriptorPairs collects a rank's pipes and socket while they are being created, and keeps the first error.
type descriptorPairs struct {
	agentEnds []*os.File
	rankEnds  []int
	err       error
}

// add takes a new pair of descriptors. The agent's end is made non-blocking for Go's poller; the rank's end stays
// blocking.
func (c *descriptorPairs) add(pair [2]int, err error) (ours *os.File, theirs uintptr) {
	if err == nil {
		err = unix.SetNonblock(pair[0], true)
		ours = os.NewFile(uintptr(pair[0]), "rank")
		c.agentEnds = append(c.agentEnds, ours)
		c.rankEnds = append(c.rankEnds, pair[1])
	}
	c.err = cmp.Or(c.err, err)
	return ours, uintptr(pair[1])
}

// release closes the rank's ends, and the agent's ends too if the rank did not start.
func (c *descriptorPairs) release(failed bool) {
	for _, fd := range c.rankEnds {
		_ = unix.Close(fd)
	}
	if failed {
		for _, file := range c.agentEnds {
			_ = file.Close()
		}
	}
}

func pipe() (pair [2]int, err error) {
	err = unix.Pipe2(pair[:], unix.O_CLOEXEC)
	return pair, err
}
