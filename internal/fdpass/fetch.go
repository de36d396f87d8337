package fdpass

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// busyTimeout is how long a client asks a busy server again. It is busy until other clients have read their answers.
const busyTimeout = 30 * time.Second

var errBusy = fmt.Errorf("this user's processes have more descriptors waiting in sockets than the holder's ulimit -n allows: %w",
	unix.ETOOMANYREFS)

// Fetch sleeps until the server at an address answers, and returns its note and count files, which the caller closes.
func Fetch(ctx context.Context, address string, count int) (note []byte, files []*os.File, err error) {
	var backoff Backoff
	var giveUp time.Time
	for {
		note, files, err = fetchOnce(ctx, address, count)
		if giveUp.IsZero() {
			giveUp = time.Now().Add(busyTimeout)
		}
		if !errors.Is(err, errBusy) || time.Now().After(giveUp) {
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
	if err := connect(ctx, socket, address); err != nil {
		return nil, nil, err
	}
	if err := Control(socket, checkPeer); err != nil {
		return nil, nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = socket.SetReadDeadline(time.Now()) })()

	packet, rights := make([]byte, maxPacket), make([]byte, unix.CmsgSpace(4*maxFiles))
	var packetLen, rightsLen, flags int
	err = whenReadable(socket, func(fd int) (err error) {
		// Linux looks for a packet and then for a hang-up. If both come in between, the first read sees only the end.
		for range 2 {
			if packetLen, rightsLen, flags, _, err = unix.Recvmsg(fd, packet, rights, unix.MSG_CMSG_CLOEXEC); packetLen != 0 {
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
	case flags&unix.MSG_CTRUNC != 0: // how the kernel says that it dropped descriptors
		err = fmt.Errorf("receiving a descriptor: %w", unix.EMFILE)
	case len(files) != count:
		err = fmt.Errorf("received %d descriptors instead of %d", len(files), count)
	default:
		return note, files, nil
	}
	CloseAll(files)
	return nil, nil, err
}

func connect(ctx context.Context, socket *os.File, address string) error {
	for backoff := (Backoff{}); ; {
		err := Control(socket, func(fd int) error { return unix.Connect(fd, abstract(address)) })
		switch {
		case err == nil:
			return nil
		case errors.Is(err, unix.ECONNREFUSED):
			return ErrGone
		case !errors.Is(err, unix.EAGAIN):
			return fmt.Errorf("connecting to a socket: %w", err)
		}
		// The listener's queue is full, and no event tells when it has room.
		if err := backoff.Sleep(ctx); err != nil {
			return err
		}
	}
}

func attachedFiles(rights []byte) []*os.File {
	var files []*os.File
	messages, _ := unix.ParseSocketControlMessage(rights) // the kernel wrote them
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message) // none, if the message is of another kind
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "received"))
		}
	}
	return files
}

// Backoff paces the attempts at something for which there is no event to wait on. The zero value is ready.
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
