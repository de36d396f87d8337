package agent

import (
	"bytes"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
)

const (
	// A rank's buffer starts small and grows while reads fill it.
	minBuffer = 4 << 10
	maxBuffer = 64 << 10

	// promptDelay is how long rank 0's unfinished line is held back. It alone has input to ask for.
	promptDelay = 30 * time.Millisecond
	// stdioBlock divides the sizes of the usual output buffers. A write of a full one ends mid-line, and is no prompt.
	stdioBlock = 4 << 10
	// floorPatience is how long, in all, other ranks wait for a rank that is idle in a line already partly sent.
	floorPatience = time.Second
)

// output merges one stream of all ranks, line by line. It adds and drops no byte.
type output struct {
	controller *wire.Conn
	stream     wire.Stream
	inFlight   chan struct{} // a token for each frame that the controller has not yet written
	floor      sync.Mutex    // held by the rank whose turn it is
	prompts    bool          // rank 0's unfinished lines are shown

	sent    atomic.Int64 // bytes
	stalled atomic.Bool  // a frame has had to wait for the controller
}

func newOutput(controller *wire.Conn, stream wire.Stream, prompts bool) *output {
	return &output{controller: controller, stream: stream, prompts: prompts, inFlight: make(chan struct{}, wire.Window)}
}

func (o *output) isFull() bool { return len(o.inFlight) == cap(o.inFlight) }

func (o *output) written() { <-o.inFlight }

// speaker is one rank's place in an output.
type speaker struct {
	*output
	rank     int
	hasFloor bool          // a line is partly sent, and others wait for its end
	idle     time.Duration // how long they have waited for the rank to write, in this line
}

// relay sends what a rank writes, until its pipe or pseudo-terminal ends. While it waits to send, that fills and slows the rank.
func (o *output) relay(rank int, pipe *os.File) {
	defer pipe.Close()
	s := speaker{output: o, rank: rank}
	held := make([]byte, 0, minBuffer) // an unfinished line
	var heldSince time.Time
	burst, mayPrompt := 0, false // burst counts the bytes since the pipe was last empty
	for {
		start := time.Now()
		var deadline time.Time
		switch {
		case s.hasFloor:
			deadline = start.Add(floorPatience - s.idle)
		case mayPrompt && len(held) > 0:
			deadline = heldSince.Add(promptDelay)
		}
		_ = pipe.SetReadDeadline(deadline)
		n, err := pipe.Read(held[len(held):cap(held)])
		if s.hasFloor {
			s.idle += time.Since(start)
		}
		if len(held) == 0 {
			heldSince = time.Now()
		}
		held = held[:len(held)+n]
		full := len(held) == cap(held)
		burst += n
		if mayPrompt = rank == 0 && o.prompts && burst%stdioBlock != 0; !full {
			burst = 0
		}

		if err != nil && !os.IsTimeout(err) {
			s.send(held)
			s.abandonLine()
			return
		}
		due := bytes.LastIndexByte(held, '\n') + 1
		if due == 0 && (err != nil || s.hasFloor || len(held) >= maxBuffer) {
			due = len(held)
		}
		if due > 0 {
			s.send(held[:due])
			held, heldSince = held[:copy(held, held[due:])], time.Now()
		}
		if s.idle >= floorPatience {
			s.abandonLine()
		}
		if full && cap(held) < maxBuffer {
			held = slices.Grow(held, 2*cap(held)-len(held))
		}
	}
}

// send sends data, and keeps the floor unless it ends a line.
func (s *speaker) send(data []byte) {
	if len(data) == 0 {
		return
	}
	if !s.hasFloor {
		s.floor.Lock()
		s.hasFloor = true
	}
	s.sendFrame(data)
	if data[len(data)-1] == '\n' {
		s.idle = 0
		s.yield()
	}
}

func (s *speaker) sendFrame(data []byte) {
	full := s.isFull()
	if s.inFlight <- struct{}{}; full {
		s.stalled.Store(true)
	}
	s.sent.Add(int64(len(data)))
	s.controller.Send(wire.Frame{Kind: wire.Output, Rank: s.rank, Value: int(s.stream), Data: data})
}

// abandonLine lets other ranks, here and on other nodes, write before the end of a line that is partly sent.
func (s *speaker) abandonLine() {
	if s.hasFloor {
		s.sendFrame(nil)
		s.yield()
	}
}

func (s *speaker) yield() {
	s.hasFloor = false
	s.floor.Unlock()
}
