// Package tcpconn sets up authenticated connections between the ranks of a job, for the TCP link and for the file bootstrap.
//
// The accepting rank opens a port with Listen and runs Serve on it. The dialing rank picks an address with Race, calls
// Identity.Handshake on each connection that it tries, and sends a Request on the one that wins.
package tcpconn

import (
	"context"
	"io"
	"time"
)

// RetryInterval is the pause before a failed accept or request is tried again.
const RetryInterval = 100 * time.Millisecond

// WithContext runs blocking I/O on conn. If ctx ends first, WithContext closes conn to interrupt the I/O, and returns ctx's error.
func WithContext(ctx context.Context, conn io.Closer, exchange func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err := exchange()
	if !stop() {
		return ctx.Err()
	}
	return err
}

func readByte(ctx context.Context, conn io.ReadCloser) (byte, error) {
	var b [1]byte
	err := WithContext(ctx, conn, func() error {
		_, err := io.ReadFull(conn, b[:])
		return err
	})
	return b[0], err
}
