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

	// promptDelay is how long rank 0's unfinished line is held back before it is shown as a prompt. Only rank 0 has
	// input, so no other rank prompts.
	promptDelay = 30 * time.Millisecond
	// stdioBlock divides the usual sizes of output buffers. Flushing a full buffer ends mid-line, but is not a prompt.
	stdioBlock = 4 << 10
	// partialLineTimeout is the total time that other ranks wait for a rank that is idle in the middle of a line.
	partialLineTimeout = time.Second
)

// output merges one stream of all the node's ranks, line by line. It neither adds nor drops bytes.
type output struct {
	controller  *wire.Conn
	stream      wire.Stream
	inFlight    chan struct{} // a semaphore, with a token for each frame that the controller has not acknowledged
	lineMu      sync.Mutex    // held by the rank that is sending a line
	showPrompts bool          // rank 0's unfinished lines are shown

	sent    atomic.Int64 // bytes
	stalled atomic.Bool  // a frame has had to wait for the controller
}

func newOutput(controller *wire.Conn, stream wire.Stream, prompts bool) *output {
	return &output{controller: controller, stream: stream, showPrompts: prompts, inFlight: make(chan struct{}, wire.Window)}
}

func (o *output) isFull() bool { return len(o.inFlight) == cap(o.inFlight) }

func (o *output) acknowledge() { <-o.inFlight }

// rankOutput is one rank's side of an output. Only that rank's relay goroutine uses it.
type rankOutput struct {
	*output
	rank     int
	ownsLine bool          // the rank has sent part of a line, and holds lineMu
	idle     time.Duration // how long the rank has been idle in this line
}

// relay sends what a rank writes, until the rank's pipe or pseudo-terminal is closed. While relay waits for credit, the
// pipe fills up and slows the rank.
func (o *output) relay(rank int, pipe *os.File) {
	defer pipe.Close()
	s := rankOutput{output: o, rank: rank}
	held := make([]byte, 0, minBuffer) // an unfinished line
	var heldSince time.Time
	burst := 0 // the bytes read since the pipe was last empty
	mayPrompt := false
	for {
		start := time.Now()
		var deadline time.Time
		switch {
		case s.ownsLine:
			deadline = start.Add(partialLineTimeout - s.idle)
		case mayPrompt && len(held) > 0:
			deadline = heldSince.Add(promptDelay)
		}
		_ = pipe.SetReadDeadline(deadline)
		n, err := pipe.Read(held[len(held):cap(held)])
		if s.ownsLine {
			s.idle += time.Since(start)
		}
		if len(held) == 0 {
			heldSince = time.Now()
		}
		held = held[:len(held)+n]
		full := len(held) == cap(held)
		burst += n
		mayPrompt = rank == 0 && o.showPrompts && burst%stdioBlock != 0
		if !full {
			burst = 0
		}

		if err != nil && !os.IsTimeout(err) {
			s.send(held)
			s.abandonLine()
			return
		}
		due := bytes.LastIndexByte(held, '\n') + 1
		if due == 0 && (err != nil || s.ownsLine || len(held) >= maxBuffer) {
			due = len(held)
		}
		if due > 0 {
			s.send(held[:due])
			held = held[:copy(held, held[due:])]
			heldSince = time.Now()
		}
		if s.idle >= partialLineTimeout {
			s.abandonLine()
		}
		if full && cap(held) < maxBuffer {
			held = slices.Grow(held, 2*cap(held)-len(held))
		}
	}
}

// send sends data. If data ends in the middle of a line, the rank keeps lineMu, so that other ranks wait for the rest.
func (s *rankOutput) send(data []byte) {
	if len(data) == 0 {
		return
	}
	if !s.ownsLine {
		s.lineMu.Lock()
		s.ownsLine = true
	}
	s.sendFrame(data)
	if data[len(data)-1] == '\n' {
		s.idle = 0
		s.releaseLine()
	}
}

// sendFrame waits for credit and sends one Output frame. The caller holds s.lineMu.
func (s *rankOutput) sendFrame(data []byte) {
	full := s.isFull()
	s.inFlight <- struct{}{}
	if full {
		s.stalled.Store(true)
	}
	s.sent.Add(int64(len(data)))
	s.controller.Send(wire.Frame{Kind: wire.Output, Rank: s.rank, Value: int(s.stream), Data: data})
}

// abandonLine lets other ranks, on this node and on others, write although this rank's line is unfinished.
func (s *rankOutput) abandonLine() {
	if s.ownsLine {
		s.sendFrame(nil)
		s.releaseLine()
	}
}

func (s *rankOutput) releaseLine() {
	s.ownsLine = false
	s.lineMu.Unlock()
}
