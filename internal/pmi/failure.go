package pmi

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/fdpass"
)

// This file extends PMI-1 in two ways, so that launch can tell which rank failed first.

// peerErrorKey appears in launch's reply to init. Such a server accepts one more request, to which it sends no reply:
//
//	cmd=onecopy_peer_error peer=RANK dead=true|false
const peerErrorKey = "onecopy_peer_error"

// PeerError says that an operation of a rank has failed because of another rank.
type PeerError struct {
	Peer int
	Dead bool // the peer is dead; otherwise it has left a communicator, and may be about to fail
}

// TakesPeerErrors reports whether the launcher is launch, which traces peer errors back to the first rank that failed.
func (c *Client) TakesPeerErrors() bool { return c.takesPeerErrors }

// Report sends a peer error to a launcher that takes them. It never blocks: if the socket is full, the report is dropped.
func (c *Client) Report(e PeerError) {
	if c.takesPeerErrors {
		// The kernel takes all of so short a line or none of it, so the line cannot be torn.
		line := fmt.Appendf(nil, "cmd=%s peer=%d dead=%t\n", peerErrorKey, e.Peer, e.Dead)
		_ = fdpass.Control(c.socket, func(fd int) error { return unix.Send(fd, line, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) })
	}
}

// ParsePeerError decodes a request that Client.Report has sent. Such a request must not be passed to Server.Handle.
func ParsePeerError(line string) (PeerError, bool) {
	request := parse(line)
	peer, err := strconv.ParseUint(request["peer"], 10, 31)
	return PeerError{int(peer), request["dead"] == "true"}, request["cmd"] == peerErrorKey && err == nil
}

// PMI has no request by which a rank fails without ending the job, so a failure notice is a get of this key.
// Other launchers simply answer that the key is absent.
const failureNoticeKey = "onecopy-resigns"

// failureNoticeTimeout keeps a launcher that is busy or stopped from holding up the rank.
const failureNoticeTimeout = 100 * time.Millisecond

// CloseFailed is Close for a rank whose peers are about to fail because of it. It first waits for the launcher
// to acknowledge a failure notice, so that the launcher hears of this rank's failure before those that follow from it.
func (c *Client) CloseFailed() {
	ctx, cancel := context.WithTimeout(context.Background(), failureNoticeTimeout)
	defer cancel()
	_, _ = c.Get(ctx, failureNoticeKey)
	_ = c.Close()
}

// IsFailureNotice reports whether a request comes from Client.CloseFailed.
func IsFailureNotice(line string) bool { return parse(line)["key"] == failureNoticeKey }
