package status

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// The status area is a header followed by one page for each rank of the node. Each takes pageSize bytes, in the
// machine's byte order:
//
//	header:  | magic 8 | version 4 | ranks 4 |
//	page:    | checksum of the rest 8 | the other fields of page |
//
// There is no lock. A reader that copies a page while the rank writes it finds the checksum wrong, and reads again.
const (
	pageSize = 1024
	version  = 1

	// MaxWaits and MaxStalled are the most waits and stalled senders that a page lists.
	MaxWaits   = 12
	MaxStalled = 32
)

var magic = [8]byte([]byte("onecopyS"))

type header struct {
	Magic          [8]byte
	Version, Ranks uint32
}

type page struct {
	checksum                uint64
	rank, size, pid         int64
	budget, queued          int64
	sent, received          Traffic
	lastTraffic             int64 // in nanoseconds since 1970
	written, changed        int64 // likewise
	run, busy               uint32
	stalledCount, waitCount int64
	stalled                 [MaxStalled]int32
	waits                   [MaxWaits]wait
}

type wait struct {
	call         [23]byte
	why          Why
	peer, tag    int32
	bytes        int64
	communicator uint64
}

// AreaSize returns the size of the status area for a node with that many ranks, rounded up to 4 KiB.
func AreaSize(ranks int) int {
	const unit = 4096
	return ((1+ranks)*pageSize + unit - 1) / unit * unit
}

// Writer writes one rank's page. It is not safe for concurrent use.
type Writer struct {
	memory []byte
	draft  [1]page
}

// NewWriter returns the writer of page nth in the status area of a node with that many ranks. The call for page 0 also
// writes the header.
func NewWriter(area []byte, nth, ranks int) *Writer {
	if nth == 0 {
		_, _ = binary.Encode(area, binary.NativeEndian, header{magic, version, uint32(ranks)}) // cannot fail: the area is large enough
	}
	return &Writer{memory: area[(1+nth)*pageSize:][:pageSize]}
}

// Write publishes r. It allocates nothing.
func (w *Writer) Write(r *Rank) {
	p := &w.draft[0]
	*p = page{
		rank: int64(r.Rank), size: int64(r.Size), pid: int64(r.PID), budget: r.Budget, queued: r.Queued, sent: r.Sent, received: r.Received,
		lastTraffic: r.LastTraffic.UnixNano(), stalledCount: int64(r.StalledCount), waitCount: int64(r.WaitCount),
		written: r.Written.UnixNano(), changed: r.Changed.UnixNano(), run: r.Run,
	}
	if r.Busy {
		p.busy = 1
	}
	for i, peer := range r.Stalled[:min(len(r.Stalled), MaxStalled)] {
		p.stalled[i] = int32(peer)
	}
	for i, from := range r.Waits[:min(len(r.Waits), MaxWaits)] {
		p.waits[i] = wait{why: from.Why, peer: int32(from.Peer), tag: int32(from.Tag), bytes: from.Bytes, communicator: from.Communicator}
		copy(p.waits[i].call[:], from.Call)
	}
	draft := elem.Bytes(w.draft[:])
	p.checksum = checksum(draft)
	copy(w.memory[:len(draft)], draft)
}

func checksum(page []byte) uint64 { return uint64(crc32.ChecksumIEEE(page[8:])) }

// decode parses a page. It reports false if the page is half written, was never written, or has impossible values.
func decode(memory []byte) (Rank, bool) {
	pages := make([]page, 1)
	copy(elem.Bytes(pages), memory)
	p := &pages[0]
	if p.checksum != checksum(elem.Bytes(pages)) || p.rank < 0 || p.rank >= p.size || p.stalledCount < 0 || p.waitCount < 0 {
		return Rank{}, false
	}
	r := Rank{
		Rank: int(p.rank), Size: int(p.size), PID: int(p.pid), Budget: p.budget, Queued: p.queued, Sent: p.sent, Received: p.received,
		LastTraffic: time.Unix(0, p.lastTraffic), Stalled: []int{}, StalledCount: int(p.stalledCount), Waits: []Wait{}, WaitCount: int(p.waitCount),
		Written: time.Unix(0, p.written), Changed: time.Unix(0, p.changed), Run: p.run, Busy: p.busy != 0,
	}
	for _, peer := range p.stalled[:min(p.stalledCount, MaxStalled)] {
		r.Stalled = append(r.Stalled, int(peer))
	}
	for _, w := range p.waits[:min(p.waitCount, MaxWaits)] {
		call := string(bytes.TrimRight(w.call[:], "\x00"))
		r.Waits = append(r.Waits, Wait{call, w.why, int(w.peer), int(w.tag), w.bytes, w.communicator})
	}
	return r, true
}
