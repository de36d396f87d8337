// Package fdpass passes file descriptors to other processes of the same user, with SCM_RIGHTS on an abstract Unix
// socket. Such a socket leaves no file behind: its name lasts exactly as long as some process has it open.
//
// A client connects and gets one packet, with the descriptors attached. It sends nothing.
//
//	byte 0    accepted, refused or busy
//	byte 1..  the server's note, or the reason for the refusal
package fdpass

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const (
	accepted byte = iota
	refused
	busy // ETOOMANYREFS: the user has more descriptors in flight than the server's ulimit -n
)

const (
	maxPacket = 4096
	maxFiles  = 4
)

// ErrGone means that nobody listens at an address, or that the listener went away without an answer.
var ErrGone = errors.New("the process that held the memory has gone")

// newSocket returns a socket that waits in the Go netpoller.
func newSocket() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("opening a socket: %w", err)
	}
	return os.NewFile(uintptr(fd), "socket"), nil
}

func abstract(address string) *unix.SockaddrUnix {
	return &unix.SockaddrUnix{Name: "@onecopy/" + address}
}

// Control runs fn on a file's descriptor, which stays open meanwhile. Unlike Fd, it never makes the file blocking.
func Control(file *os.File, fn func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var fnErr error
	if err := raw.Control(func(fd uintptr) { fnErr = fn(int(fd)) }); err != nil {
		return err
	}
	return fnErr
}

// whenReadable calls try, and sleeps until the socket is readable each time that it returns EAGAIN.
func whenReadable(socket *os.File, try func(fd int) error) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var tryErr error
	err = raw.Read(func(fd uintptr) bool {
		for tryErr = unix.EINTR; errors.Is(tryErr, unix.EINTR); {
			tryErr = try(int(fd))
		}
		return !errors.Is(tryErr, unix.EAGAIN)
	})
	if err != nil {
		return err
	}
	return tryErr
}

// checkPeer fails unless the process at the other end of a connection belongs to this user. Abstract names have no
// permissions, so any user may bind one or connect to it.
func checkPeer(fd int) error {
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return fmt.Errorf("asking who is at the other end of a socket: %w", err)
	}
	if self := os.Geteuid(); int(peer.Uid) != self {
		return fmt.Errorf("process %d belongs to user %d, not to user %d: %w", peer.Pid, peer.Uid, self, os.ErrPermission)
	}
	return nil
}

// Dup returns a second descriptor of a file.
func Dup(file *os.File) (dup *os.File, err error) {
	err = Control(file, func(fd int) error {
		fd, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err == nil {
			dup = os.NewFile(uintptr(fd), file.Name())
		}
		return os.NewSyscallError("dup", err)
	})
	return dup, err
}

// CloseAll closes files and ignores errors. It is for received descriptors, through which nothing was written.
func CloseAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
