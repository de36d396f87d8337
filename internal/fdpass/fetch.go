package fdpass

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// busyTimeout is how long a client keeps retrying a busy server. A server is busy until other clients have read their
// answers.
const busyTimeout = 30 * time.Second

var errBusy = fmt.Errorf("this user's processes have more descriptors waiting in sockets than the holder's ulimit -n allows: %w",
	unix.ETOOMANYREFS)

// Fetch sleeps until the server at an address answers, and returns its note and count files, which the caller closes.
func Fetch(ctx context.Context, address string, count int) (note []byte, files []*os.File, err error) {
	var backoff Backoff
	var deadline time.Time
	for {
		note, files, err = fetchOnce(ctx, address, count)
		if errors.Is(err, errBusy) && deadline.IsZero() {
			deadline = time.Now().Add(busyTimeout)
		}
		// EAGAIN means that the listener's backlog is full. No event signals when it has room again.
		retry := errors.Is(err, unix.EAGAIN) || errors.Is(err, errBusy) && time.Now().Before(deadline)
		if !retry {
			return note, files, err
		}
		if err := backoff.Sleep(ctx); err != nil {
			return nil, nil, err
		}
	}
}

func fetchOnce(ctx context.Context, address string, count int) (note []byte, files []*os.File, err error) {
	socket, err := newSocket()
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = socket.Close() }()
	err = Control(socket, func(fd int) error { return unix.Connect(fd, abstract(address)) })
	if errors.Is(err, unix.ECONNREFUSED) {
		return nil, nil, ErrGone
	}
	if err != nil {
		return nil, nil, fmt.Errorf("connecting to a socket: %w", err)
	}
	if err := Control(socket, checkPeer); err != nil {
		return nil, nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = socket.SetReadDeadline(time.Now()) })()

	packet, rights := make([]byte, maxPacket), make([]byte, unix.CmsgSpace(4*maxFiles))
	var packetLen, rightsLen, flags int
	err = whenReadable(socket, func(fd int) (err error) {
		// Linux checks for a packet and then for a hang-up. If both arrive between those checks, the first read returns
		// end of file although a packet is queued. So read twice.
		for range 2 {
			packetLen, rightsLen, flags, _, err = unix.Recvmsg(fd, packet, rights, unix.MSG_CMSG_CLOEXEC)
			if packetLen != 0 {
				break
			}
		}
		return err
	})
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, nil, ctx.Err()
	case errors.Is(err, unix.ECONNRESET), err == nil && packetLen == 0:
		return nil, nil, ErrGone
	case err != nil:
		return nil, nil, fmt.Errorf("receiving a descriptor: %w", err)
	}

	note, files = packet[1:packetLen], attachedFiles(rights[:rightsLen])
	switch {
	case packet[0] == busy:
		err = errBusy
	case packet[0] != accepted:
		err = fmt.Errorf("the holder could not hand its descriptor over: %q", note)
	case flags&unix.MSG_CTRUNC != 0: // the kernel dropped descriptors, because this process has too many open
		err = fmt.Errorf("receiving a descriptor: %w", unix.EMFILE)
	case len(files) != count:
		err = fmt.Errorf("received %d descriptors instead of %d", len(files), count)
	default:
		return note, files, nil
	}
	CloseAll(files)
	return nil, nil, err
}

func attachedFiles(rights []byte) []*os.File {
	var files []*os.File
	messages, _ := unix.ParseSocketControlMessage(rights) // the kernel wrote the messages, so they are well formed
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message) // none, if the message is of another kind
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "received"))
		}
	}
	return files
}

// Backoff is exponential backoff, for retrying an operation that has no event to wait on. The zero value is ready to
// use.
type Backoff struct{ pause time.Duration }

// Sleep pauses for twice as long as the last time, up to a tenth of a second.
func (b *Backoff) Sleep(ctx context.Context) error {
	b.pause = min(max(2*b.pause, 100*time.Microsecond), 100*time.Millisecond)
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(b.pause):
		return nil
	}
}
