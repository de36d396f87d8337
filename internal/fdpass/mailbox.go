package fdpass

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Mailboxes are two places that each keep a note and a descriptor, for every process that has the Mailboxes. A descriptor that has
// been posted stays open even if its sender dies, until it is removed or the last of those processes has gone.
// They are the two ends of a socket pair: a mailbox is the receive queue of one end, and is filled through the other.
type Mailboxes [2]*os.File

// NewMailboxes returns two empty mailboxes.
func NewMailboxes() (Mailboxes, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return Mailboxes{}, fmt.Errorf("opening a socket pair: %w", err)
	}
	return Mailboxes{os.NewFile(uintptr(fds[0]), "mailbox"), os.NewFile(uintptr(fds[1]), "mailbox")}, nil
}

// Post puts a note, which is not empty, and a file into an empty mailbox.
func (m Mailboxes) Post(box int, note []byte, file *os.File) error {
	return Control(m[1-box], func(socket int) error {
		return Control(file, func(fd int) error {
			return os.NewSyscallError("sendmsg", unix.Sendmsg(socket, note, unix.UnixRights(fd), nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL))
		})
	})
}

// Peek returns a copy of what a mailbox holds. If that is nothing, the error is EAGAIN.
func (m Mailboxes) Peek(box int) (note []byte, file *os.File, err error) {
	note, rights := make([]byte, maxPacket), make([]byte, unix.CmsgSpace(4))
	var noteLen, rightsLen int
	err = Control(m[box], func(socket int) (err error) {
		noteLen, rightsLen, _, _, err = unix.Recvmsg(socket, note, rights, unix.MSG_PEEK|unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
		return err
	})
	if err != nil {
		return nil, nil, fmt.Errorf("receiving a descriptor: %w", err)
	}
	files := attachedFiles(rights[:rightsLen])
	if len(files) == 0 { // the kernel has dropped it
		return nil, nil, fmt.Errorf("receiving a descriptor: %w", unix.EMFILE)
	}
	return note[:noteLen], files[0], nil
}

// Empty removes what a mailbox holds, if anything.
func (m Mailboxes) Empty(box int) error {
	return Control(m[box], func(socket int) error {
		// Without room for the descriptor, the kernel closes it.
		_, _, err := unix.Recvfrom(socket, make([]byte, 1), unix.MSG_DONTWAIT)
		if errors.Is(err, unix.EAGAIN) {
			return nil
		}
		return err
	})
}
