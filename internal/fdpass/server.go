package fdpass

import (
	"errors"
	"fmt"
	"math"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A server that cannot accept a waiting client, for lack of a descriptor, tries acceptAttempts times before it gives
// up.
const (
	acceptAttempts = 25
	acceptPause    = 10 * time.Millisecond
)

// Listen binds an address, and fails with EADDRINUSE if it is taken. Clients wait until some process serves the
// listener.
func Listen(address string) (*os.File, error) {
	listener, err := newSocket()
	if err != nil {
		return nil, err
	}
	err = Control(listener, func(fd int) error {
		if err := unix.Bind(fd, abstract(address)); err != nil {
			return err
		}
		return unix.Listen(fd, math.MaxUint16)
	})
	if err != nil {
		_ = listener.Close()
		return nil, fmt.Errorf("listening on a socket: %w", err)
	}
	return listener, nil
}

// Server answers the clients of a listener. Several processes may serve the same listener.
type Server struct {
	listener *os.File
	patient  bool // it never gives up
	closing  atomic.Bool
	done     chan struct{}
	err      error // why it stopped early; set before done is closed
}

// Serve takes over a listener, and gives each client the note and the files. The listener may be one of them.
// The files must stay open until Close.
func Serve(listener *os.File, note []byte, files ...*os.File) *Server {
	return serve(&Server{listener: listener}, note, files)
}

// ServeUntilClosed is Serve for a listener whose address must stay taken. While this process has no descriptor to spare, clients wait.
func ServeUntilClosed(listener *os.File, note []byte, files ...*os.File) *Server {
	return serve(&Server{listener: listener, patient: true}, note, files)
}

func serve(s *Server, note []byte, files []*os.File) *Server {
	s.done = make(chan struct{})
	go func() {
		defer close(s.done)
		if err := s.run(append([]byte{accepted}, note...), files); !s.closing.Load() {
			s.err = err
		}
		// Clients must not go on waiting for a server that has given up.
		_ = s.listener.Close()
	}()
	return s
}

// Close stops serving, and returns the error that had stopped it earlier, if any.
func (s *Server) Close() error {
	s.closing.Store(true)
	_ = s.listener.Close()
	<-s.done
	return s.err
}

func (s *Server) run(packet []byte, files []*os.File) error {
	fds := make([]int, len(files))
	for i, file := range files {
		err := Control(file, func(fd int) error {
			fds[i] = fd
			return nil
		})
		if err != nil {
			return err
		}
	}
	rights := unix.UnixRights(fds...)
	for failures := 0; ; {
		// The answer is sent within whenReadable, which keeps the listener's descriptor from being closed and reused.
		err := whenReadable(s.listener, func(listener int) error {
			client, err := accept(listener)
			if err == nil {
				answer(client, packet, rights)
			}
			return err
		})
		if err == nil {
			failures = 0
			continue
		}
		failures++
		if failures == acceptAttempts && !s.patient || s.closing.Load() {
			return fmt.Errorf("accepting a connection: %w", err)
		}
		time.Sleep(acceptPause)
	}
}

// accept returns EAGAIN whenever no client is waiting. accept4 alone would report EMFILE first, even with no client.
func accept(listener int) (int, error) {
	client, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
		waiting, pollErr := unix.Poll([]unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}, 0)
		if pollErr == nil && waiting == 0 {
			err = unix.EAGAIN
		}
	}
	return client, err
}

// answer sends the packet to one client, and closes the connection. It never blocks, because the socket's buffer is
// empty.
func answer(client int, packet, rights []byte) {
	err := checkPeer(client)
	if err == nil {
		err = unix.Sendmsg(client, packet, rights, nil, unix.MSG_NOSIGNAL)
	}
	if err != nil {
		kind := refused
		if errors.Is(err, unix.ETOOMANYREFS) {
			kind = busy
		}
		// If this fails too, the client has gone.
		_ = unix.Sendmsg(client, append([]byte{kind}, err.Error()...), nil, nil, unix.MSG_NOSIGNAL)
	}
	_ = unix.Close(client)
}
