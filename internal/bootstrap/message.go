package bootstrap

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// After the handshake, a connection of the file bootstrap carries messages:
//
//	| kind 1 | length 4, little-endian | body |
const (
	kindValue   = 'V' // a value of Gather or Broadcast
	kindFailure = 'F' // from rank 0: the text of the error that has ended joining
	kindAbort   = 'A' // to rank 0, which passes it on to all ranks

	headerSize  = 5
	maxBodySize = 256 * size.MiB
)

func encodeMessage(kind byte, body []byte) []byte {
	return append(binary.LittleEndian.AppendUint32([]byte{kind}, uint32(len(body))), body...)
}

func readMessage(conn io.Reader) (kind byte, body []byte, err error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(conn, header[:]); err != nil {
		return 0, nil, err
	}
	length := binary.LittleEndian.Uint32(header[1:])
	if length > maxBodySize {
		return 0, nil, fmt.Errorf("a note has %d bytes, and the limit is %d", length, maxBodySize)
	}
	body = make([]byte, length)
	_, err = io.ReadFull(conn, body)
	return header[0], body, err
}

// received is a rank's value, or the reason why no value will come.
type received struct {
	rank  int
	value []byte
	err   error
}

// addConn takes over the connection to a rank, and starts a goroutine that reads it. Any goroutine may call addConn.
func (b *fileBootstrap) addConn(rank int, conn net.Conn) {
	context.AfterFunc(b.ctx, func() { _ = conn.Close() })
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.conns[rank] != nil {
		go b.deliver(received{err: fmt.Errorf("two processes say that they are rank %d", rank)})
		return
	}
	b.conns[rank] = conn
	go b.readLoop(rank, conn)
}

// readLoop reads a rank's messages until either side closes the connection.
func (b *fileBootstrap) readLoop(rank int, conn net.Conn) {
	for {
		kind, body, err := readMessage(conn)
		switch {
		case err != nil:
			b.deliver(received{err: fmt.Errorf("rank %d ended while the ranks were joining (%w)", rank, err)})
			return
		case kind == kindFailure:
			b.deliver(received{err: errors.New(string(body))})
		case kind == kindAbort:
			b.exitOnAbort()
		default:
			b.deliver(received{rank: rank, value: body})
		}
	}
}

// deliver blocks until receive takes the result, or until Close.
func (b *fileBootstrap) deliver(result received) {
	select {
	case b.received <- result:
	case <-b.ctx.Done():
	}
}

// receive waits for the next value from any rank.
func (b *fileBootstrap) receive(ctx context.Context) received {
	select {
	case result := <-b.received:
		return result
	case <-ctx.Done():
		return received{err: context.Cause(ctx)}
	case <-b.ctx.Done():
		return received{err: net.ErrClosed}
	}
}

// sendToAll writes a message on every connection. It ignores errors, because the connection's readLoop reports them.
func (b *fileBootstrap) sendToAll(ctx context.Context, kind byte, body []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	message := encodeMessage(kind, body)
	for _, conn := range b.conns {
		stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
		_, _ = conn.Write(message)
		stop()
	}
}

// finalSendTimeout keeps a stopped peer from holding up a rank that is about to end.
const finalSendTimeout = 2 * time.Second

// sendFinal sends the last message of a rank that fails or aborts.
func (b *fileBootstrap) sendFinal(kind byte, body string) {
	ctx, cancel := context.WithTimeout(b.ctx, finalSendTimeout)
	defer cancel()
	b.sendToAll(ctx, kind, []byte(body))
}
