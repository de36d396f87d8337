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

// A rank's port shows whether its process runs. The accept thread, which Go's scheduler does not control, accepts each
// connection and sends a banner, however many goroutines are computing. So a dialer learns one of four things:
//
//	a banner                      the rank runs
//	a connection, and no banner   the rank's kernel answers, and its process is stopped
//	no connection                 the rank's host or the network is down
//	a refusal                     the process has ended
//
// A rank that evicts a stopped peer writes an eviction notice on such a connection. The notice waits in the peer's
// accept queue, so the peer finds it when it resumes, even if all other ranks have finished by then.

// token is a banner or an eviction notice. It is an HMAC under the job's secret, so only the job's ranks can make one.
type token [16]byte

func (c *Config) token(purpose string, rank int) token {
	mac := hmac.New(sha256.New, c.Secret)
	_, _ = fmt.Fprint(mac, purpose, rank)
	return token(mac.Sum(nil))
}

func (c *Config) banner(rank int) token         { return c.token("greeting of ", rank) }
func (c *Config) evictionNotice(rank int) token { return c.token("eviction of ", rank) }

// expectBanner reads a banner, which comes before the handshake, and checks it.
func expectBanner(conn io.Reader, want token) error {
	var got token
	if _, err := io.ReadFull(conn, got[:]); err != nil {
		return err
	}
	if got != want {
		return tcpconn.ErrWrongPeer
	}
	return nil
}

// listener is a rank's listening socket, with the state of its accept thread. None of its methods needs the engine's lock.
type listener struct {
	socket             int
	address            netip.AddrPort // at which this process can dial the socket
	replacedCongestion string         // the system's congestion control if replaceBBR has replaced that, or else ""
	// The accept thread passes each connection's descriptor to Go code through a pipe. It closes a connection for which
	// the pipe has no room, which bounds the descriptors that dialers can hold while Go code is slow to take them.
	pipeWriter int
	pipeReader *os.File

	banner, notice token         // this rank's
	retryDelay     unix.Timespec // after a failed accept
	stopped        uint32        // accessed atomically; not an atomic.Bool, whose methods may grow the stack

	// Only the accept thread uses these buffers.
	peeked token
	record pipeRecord
}

// pipeRecord is a descriptor, padded so that a pipe of minPipeSize holds tcpconn.MaxPendingAuth records.
type pipeRecord struct {
	Descriptor int32
	_          [minPipeSize/tcpconn.MaxPendingAuth - 4]byte
}

const minPipeSize = 4096

// newListener takes over the socket of port, and closes port.
func newListener(port net.Listener, banner, notice token) (*listener, error) {
	defer port.Close()
	address, err := netip.ParseAddrPort(port.Addr().String())
	if err != nil {
		return nil, err
	}
	if address.Addr().IsUnspecified() {
		address = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), address.Port())
	}
	socket, err := dupSocket(port)
	if err != nil {
		return nil, err
	}
	var pipe [2]int
	if err := errors.Join(unix.SetNonblock(socket, false), unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK)); err != nil {
		_ = unix.Close(socket)
		return nil, err
	}
	_, _ = unix.FcntlInt(uintptr(pipe[1]), unix.F_SETPIPE_SZ, minPipeSize) // an empty pipe can always shrink
	return &listener{
		socket: socket, address: address, replacedCongestion: replaceBBR(socket),
		pipeWriter: pipe[1], pipeReader: os.NewFile(uintptr(pipe[0]), "accepted connections"),
		banner: banner, notice: notice, retryDelay: unix.NsecToTimespec(tcpconn.RetryInterval.Nanoseconds()),
	}, nil
}

// run is the accept thread, and returns after stop. It needs a goroutine of its own.
// When it finds an eviction notice, it calls onNotice before it accepts the next connection.
func (ln *listener) run(onNotice func()) {
	for ln.acceptUntilNotice() {
		onNotice()
	}
	_ = unix.Close(ln.pipeWriter)
}

// accept returns the next connection on which the banner has been sent, or io.EOF once run has returned.
func (ln *listener) accept() (*os.File, error) {
	var record pipeRecord
	if err := binary.Read(ln.pipeReader, binary.NativeEndian, &record); err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(record.Descriptor), "accepted connection"), nil
}

// stop makes the port refuse connections, and makes run return.
func (ln *listener) stop() {
	atomic.StoreUint32(&ln.stopped, 1)
	_ = unix.Shutdown(ln.socket, unix.SHUT_RDWR)
}

// close frees the descriptors. Run must have returned.
func (ln *listener) close() {
	_ = unix.Close(ln.socket)
	_ = ln.pipeReader.Close()
}
