package tcplink

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/tcpconn"
)

// A rank's port shows whether its process runs. A thread that Go's scheduler does not control accepts each connection
// and sends a greeting, so it answers however many goroutines compute. A caller learns one of four things:
//
//	a greeting                      the rank runs
//	a connection, and no greeting   its kernel answers and the process is stopped
//	no connection                   its host or the network is down
//	a refusal                       the process has ended
//
// A rank that evicts a stopped one writes an eviction notice to such a connection. The notice waits in the stopped rank's
// accept queue, so that rank finds it when it resumes, even if all the others have finished by then.

// token is a greeting or an eviction notice. Only the job's ranks can make one.
type token [16]byte

func (c *Config) token(purpose string, rank int) token {
	mac := hmac.New(sha256.New, c.Secret)
	_, _ = fmt.Fprint(mac, purpose, rank)
	return token(mac.Sum(nil))
}

func (c *Config) greeting(rank int) token       { return c.token("greeting of ", rank) }
func (c *Config) evictionNotice(rank int) token { return c.token("eviction of ", rank) }

// expectGreeting reads the greeting of a rank.
func (c *Config) expectGreeting(conn io.Reader, rank int) error {
	var got token
	if _, err := io.ReadFull(conn, got[:]); err != nil {
		return err
	}
	if got != c.greeting(rank) {
		return tcpconn.ErrWrongPeer
	}
	return nil
}

// greeter is a rank's listening socket, with the thread that greets its callers.
type greeter struct {
	socket  int
	address netip.AddrPort // at which this process reaches the socket
	// The thread passes each connection through a pipe. It closes those for which the pipe has no room,
	// so that callers hold only so many descriptors while Go code is slow to take them.
	pipeIn  int
	pipeOut *os.File

	greeting, notice token
	pause            unix.Timespec // after an accept that has failed
	stopped          uint32        // atomic; the methods of an atomic.Bool may grow the stack
	// These are the thread's buffers.
	peeked token
	record pipeRecord
}

// pipeRecord is a descriptor, padded so that a pipe of minPipeSize holds tcpconn.MaxPendingAuth of them.
type pipeRecord struct {
	Descriptor int32
	_          [minPipeSize/tcpconn.MaxPendingAuth - 4]byte
}

const minPipeSize = 4096

// newGreeter takes over the socket of a listener, which it closes.
func newGreeter(listener net.Listener, greeting, notice token) (*greeter, error) {
	defer listener.Close()
	address, err := netip.ParseAddrPort(listener.Addr().String())
	if err != nil {
		return nil, err
	}
	if address.Addr().IsUnspecified() {
		address = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), address.Port())
	}
	socket, err := takeDescriptor(listener)
	if err != nil {
		return nil, err
	}
	var pipe [2]int
	if err := errors.Join(unix.SetNonblock(socket, false), unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK)); err != nil {
		_ = unix.Close(socket)
		return nil, err
	}
	_, _ = unix.FcntlInt(uintptr(pipe[1]), unix.F_SETPIPE_SZ, minPipeSize) // an empty pipe can always shrink
	return &greeter{
		socket: socket, address: address, pipeIn: pipe[1], pipeOut: os.NewFile(uintptr(pipe[0]), "accepted connections"),
		greeting: greeting, notice: notice, pause: unix.NsecToTimespec(tcpconn.RetryInterval.Nanoseconds()),
	}, nil
}

// run greets callers until stop. It calls evicted for an eviction notice, before it greets anybody else.
func (g *greeter) run(evicted func()) {
	for g.greetUntilNotice() {
		evicted()
	}
	_ = unix.Close(g.pipeIn)
}

// accept returns the next connection that has been greeted, or io.EOF once run has returned.
func (g *greeter) accept() (*os.File, error) {
	var record pipeRecord
	if err := binary.Read(g.pipeOut, binary.NativeEndian, &record); err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(record.Descriptor), "accepted connection"), nil
}

// stop refuses all callers from now on, and makes run return.
func (g *greeter) stop() {
	atomic.StoreUint32(&g.stopped, 1)
	_ = unix.Shutdown(g.socket, unix.SHUT_RDWR)
}

// close frees the descriptors, after run has returned.
func (g *greeter) close() {
	_ = unix.Close(g.socket)
	_ = g.pipeOut.Close()
}
