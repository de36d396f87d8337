package pmi

import (
	"fmt"
	"strconv"
)

// A server that has this key in its reply to init takes one more request, to which it sends no reply:
//
//	cmd=onecopy_peer_error peer=RANK dead=true|false
const peerErrorKey = "onecopy_peer_error"

// PeerError says that an operation of a rank has failed because of another rank.
type PeerError struct {
	Peer int
	Dead bool // the peer is dead; otherwise it has left a communicator, and may be about to fail
}

// TakesPeerErrors reports whether the launcher is launch, which finds the first rank to fail from them.
func (c *Client) TakesPeerErrors() bool { return c.takesPeerErrors }

// Report tells the launcher of a peer error, if it takes them. It never waits: what does not fit the socket is dropped.
func (c *Client) Report(e PeerError) {
	if c.takesPeerErrors {
		c.writeIfRoom(fmt.Appendf(nil, "cmd=%s peer=%d dead=%t\n", peerErrorKey, e.Peer, e.Dead))
	}
}

// ParsePeerError returns what a request says, if it comes from Client.Report. Such a request is not for Server.Handle.
func ParsePeerError(line string) (PeerError, bool) {
	request := parse(line)
	peer, err := strconv.ParseUint(request["peer"], 10, 31)
	return PeerError{int(peer), request["dead"] == "true"}, request["cmd"] == peerErrorKey && err == nil
}
