package tcplink

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/tcpconn"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// parseStream parses a stream from rank 1, in pieces of the given length, on a rank 0 that has sends and receives under way.
// Rank 1 then fails. The result describes what the receives got.
func parseStream(t *testing.T, stream []byte, piece int) string {
	const budget = 8 << 10
	mesh := &Mesh{Config: Config{Identity: tcpconn.Identity{Size: 2}, Peers: newPeerTable(0, 2), NodeOf: []int32{0, 1}}, epoll: -1}
	l := &peerLink{mesh: mesh, peer: 1, state: connected, fd: -1}
	m := match.New(match.Config{Peers: 2, Memory: make([]byte, budget), Connect: func(int) (match.Writer, uint64) { return l, 2 }})
	mesh.host.Sink = m
	channel := m.World().Channel(0)
	var ops []*match.Op
	received := [3][]byte{make([]byte, 64), make([]byte, 64), make([]byte, 64)}
	receive := func(i, source, tag int) {
		ops = append(ops, channel.Recv(match.Buffer{Bytes: received[i], Elem: 1}, nil, source, tag))
	}
	receive(0, 1, 0)
	receive(1, match.AnySource, 1)
	for tag := range 4 {
		ops = append(ops, channel.Send(match.Buffer{Bytes: make([]byte, 8), Elem: 1}, 1, tag, tag == 0))
	}

	var err error
	for data := range slices.Chunk(stream, piece) {
		if err = l.parse(data); err != nil || l.state != connected {
			break
		}
		if m.Queued() > budget {
			t.Fatalf("%d bytes are queued", m.Queued())
		}
	}
	if err == nil {
		receive(2, 1, match.AnyTag)
		m.Advance()
	}
	m.Fail(1, "the stream has ended")
	for i, op := range ops {
		if op.Finished == 0 {
			t.Fatalf("operation %d outlives its peer", i)
		}
	}
	return fmt.Sprintf("%x, %v", received, err)
}

func FuzzFrames(f *testing.F) {
	streamOf := func(frames ...match.Frame) (stream []byte) {
		for _, frame := range frames {
			var header [match.FrameSize]byte
			frame.Encode(&header)
			stream = slices.Concat(stream, header[:], bytes.Repeat([]byte{1}, int(frame.PayloadSize())))
		}
		return stream
	}
	rts := match.Frame{Kind: match.RTS, Elem: 1, Size: 16, ID: 1}
	data := match.Frame{Kind: match.Data, Size: 8, ID: 1}
	f.Add(streamOf(rts, data, match.Frame{Kind: kindPing}, data, match.Frame{Kind: kindBye}), uint8(6))
	for kind := match.Eager; kind <= match.Closed; kind++ {
		frame := match.Frame{Kind: kind, Tag: 2, Elem: 1, Size: 8, ID: 1}
		f.Add(streamOf(frame, rts, match.Frame{Kind: match.Stalled}, frame), uint8(0))
	}
	f.Fuzz(func(t *testing.T, stream []byte, piece uint8) {
		if whole, inPieces := parseStream(t, stream, len(stream)+1), parseStream(t, stream, int(piece)+1); whole != inPieces {
			t.Fatalf("in one piece: %s\nin many: %s", whole, inPieces)
		}
	})
}
