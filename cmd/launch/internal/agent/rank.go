package agent

import (
	"bufio"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
	"github.com/onecopy-hpc/onecopy/internal/pmi"
)

// replyPatience bounds the wait for a rank that sends requests and never reads the replies.
const replyPatience = time.Second

// rank is the agent's side of one started rank.
type rank struct {
	number int
	socket *os.File
	exit   chan exit
}

// exit is how a rank ended.
type exit struct {
	status unix.WaitStatus
	cause  string // empty unless the status hides one
}

// start starts one rank and the goroutines that relay what it writes.
func (a *agent) start(p *program, number int) (err error) {
	var c channels
	defer func() { c.release(err != nil) }()

	socket, theirSocket := c.open(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	stdout, theirStdout := c.open(a.terminals.open(wire.Stdout))
	stderr, theirStderr := (*os.File)(nil), theirStdout
	if !a.spec.MergeOutput {
		stderr, theirStderr = c.open(a.terminals.open(wire.Stderr))
	}
	if c.err != nil {
		return c.err
	}
	stdin := a.spec.StdinFD
	if number != 0 {
		if stdin, err = unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
			return err
		}
	} else if stdin == 0 {
		if stdin, err = relayInput(a.controller, a.input); err != nil {
			return err
		}
	}
	defer unix.Close(stdin)
	if p.ownSession {
		if err := a.tripwire.renew(); err != nil {
			return err
		}
	}
	pid, err := p.spawn(number, uintptr(stdin), theirStdout, theirStderr, theirSocket)
	if err != nil {
		return err
	}
	if p.ownSession {
		_ = a.tripwire.arm(pid) // the group exists, since the rank has not been reaped
	}

	r := &rank{number: number, socket: socket, exit: make(chan exit, 1)}
	a.byPid[pid] = r
	a.mu.Lock()
	a.ranks[number] = r
	a.mu.Unlock()
	a.relays.Go(func() { r.relayRequests(a.controller, &a.values) })
	a.relays.Go(func() { a.outputs[wire.Stdout].relay(number, stdout) })
	if stderr != nil {
		a.relays.Go(func() { a.outputs[wire.Stderr].relay(number, stderr) })
	}
	return nil
}

// relayRequests sends the rank's PMI lines and then its status, so that the controller judges an exit knowing
// all that came before it.
func (r *rank) relayRequests(controller *wire.Conn, values *pmi.Cache) {
	lines := bufio.NewReaderSize(r.socket, pmi.MaxLine)
	for {
		line, err := lines.ReadSlice('\n')
		if err != nil {
			break
		}
		if reply, forward := values.Request(r.number, string(line)); forward {
			controller.Send(wire.Frame{Kind: wire.Request, Rank: r.number, Data: line})
		} else if reply != "" {
			r.reply([]byte(reply))
		}
	}
	_ = r.socket.Close()
	controller.Send(wire.Frame{Kind: wire.HungUp, Rank: r.number})
	end := <-r.exit
	controller.Send(wire.Frame{Kind: wire.Exited, Rank: r.number, Value: int(end.status), Data: []byte(end.cause)})
}

func (r *rank) reply(line []byte) {
	_ = r.socket.SetWriteDeadline(time.Now().Add(replyPatience))
	if _, err := r.socket.Write(line); os.IsTimeout(err) {
		_ = r.socket.Close()
	}
}

// ended records the rank's status. It also ends the socket, which the rank's children may hold open;
// what the rank has written can still be read.
func (r *rank) ended(end exit) {
	r.exit <- end
	if raw, err := r.socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RD) })
	}
}

// channels collects the pipes and the socket of a rank while they are being made, and the first error.
type channels struct {
	ours   []*os.File
	theirs []int
	err    error
}

// open takes a new pair of descriptors. Ours goes to Go's poller; the rank's stays blocking.
func (c *channels) open(pair [2]int, err error) (ours *os.File, theirs uintptr) {
	if err == nil {
		err = unix.SetNonblock(pair[0], true)
		ours = os.NewFile(uintptr(pair[0]), "rank")
		c.ours, c.theirs = append(c.ours, ours), append(c.theirs, pair[1])
	}
	if c.err == nil {
		c.err = err
	}
	return ours, uintptr(pair[1])
}

// release closes the rank's ends, and ours too if the rank did not start.
func (c *channels) release(failed bool) {
	for _, fd := range c.theirs {
		_ = unix.Close(fd)
	}
	if failed {
		for _, file := range c.ours {
			_ = file.Close()
		}
	}
}

func pipe() (pair [2]int, err error) {
	err = unix.Pipe2(pair[:], unix.O_CLOEXEC)
	return pair, err
}
