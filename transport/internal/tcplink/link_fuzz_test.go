package tcplink

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/tcpconn"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// hear gives a stream from rank 1, in pieces of a length, to a rank 0 that has sends and receives under way.
// Rank 1 then fails. It returns what came of the receives.
func hear(t *testing.T, stream []byte, piece int) string {
	const budget = 8 << 10
	peers := failure.NewTable(0, failure.Shared{States: make([]atomic.Uint32, 2), Changes: new(atomic.Uint32), Wake: func() {}})
	route := func(peer int) (int, []netip.AddrPort) { return peer, nil }
	mesh := &Mesh{Config: Config{Identity: tcpconn.Identity{Size: 2}, Peers: peers, Route: route}, epoll: -1}
	l := &link{mesh: mesh, peer: 1, state: connected, fd: -1}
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
			var head [match.FrameSize]byte
			frame.Encode(&head)
			stream = slices.Concat(stream, head[:], bytes.Repeat([]byte{1}, int(frame.PayloadSize())))
		}
		return stream
	}
	envelope := match.Frame{Kind: match.RTS, Elem: 1, Size: 16, ID: 1}
	data := match.Frame{Kind: match.Data, Size: 8, ID: 1}
	f.Add(streamOf(envelope, data, match.Frame{Kind: kindPing}, data, match.Frame{Kind: kindBye}), uint8(6))
	for kind := match.Eager; kind <= match.Closed; kind++ {
		frame := match.Frame{Kind: kind, Tag: 2, Elem: 1, Size: 8, ID: 1}
		f.Add(streamOf(frame, envelope, match.Frame{Kind: match.Stalled}, frame), uint8(0))
	}
	f.Fuzz(func(t *testing.T, stream []byte, piece uint8) {
		if whole, cut := hear(t, stream, len(stream)+1), hear(t, stream, int(piece)+1); whole != cut {
			t.Fatalf("in one piece: %s\nin many: %s", whole, cut)
		}
	})
}
