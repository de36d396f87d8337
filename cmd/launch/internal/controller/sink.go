package controller

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
)

// sink writes one stream of the job. It has its own goroutine, because the stream's reader may stall. Each agent keeps
// the lines of its own ranks from mixing, and the sink does the same for different nodes.
type sink struct {
	stream    wire.Stream
	writer    outputWriter
	queue     chan chunk  // has room for a full window from every agent
	messages  chan string // launch's own messages; nil unless this sink writes to standard error
	lineOwner *node       // the node whose line is partly written, if any
	held      []chunk     // chunks of other nodes, which wait for the end of that line
	err       error
}

// chunk is the content of an Output frame.
type chunk struct {
	data []byte
	rank int
	from *node
}

// sinks holds the sinks of both streams, and prints launch's own messages.
type sinks struct {
	streams  [wire.Streams]*sink
	merged   bool          // stdout and stderr are the same file, such as a terminal
	stderr   *streamWriter // where launch's messages appear
	messages chan string

	terminals [wire.Streams]wire.Terminal // the terminals on which the ranks' output appears
}

func newSinks(job Job) (*sinks, error) {
	all := &sinks{merged: job.OutputDir == "" && isSameFile(os.Stdout, os.Stderr), messages: make(chan string, job.Plan.Size()+2)}
	if job.OutputDir == "" {
		all.terminals = [...]wire.Terminal{wire.Stdout: terminalOf(unix.Stdout), wire.Stderr: terminalOf(unix.Stderr)}
	}
	errorStream := wire.Stderr
	if all.merged {
		errorStream = wire.Stdout
	}
	var err error
	for number, file := range map[wire.Stream]*os.File{wire.Stdout: os.Stdout, wire.Stderr: os.Stderr} {
		own := &streamWriter{file: file, tagged: job.TagOutput}
		s := &sink{stream: number, writer: own, queue: make(chan chunk, len(job.Plan)*(wire.Window+1))}
		if number == errorStream {
			all.stderr = own
			s.messages = all.messages
		}
		if job.OutputDir != "" && err == nil {
			s.writer, err = newRankFiles(job.OutputDir, number, job.Plan.Size())
		}
		all.streams[number] = s
	}
	return all, err
}

func isSameFile(a, b *os.File) bool {
	infoA, errA := a.Stat()
	infoB, errB := b.Stat()
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// reportAsync is report for a job that is still running. It never blocks, because the channel has room for all the
// messages that a job can cause.
func (all *sinks) reportAsync(message string) { all.messages <- message }

// flushMessages prints the messages that were queued after the sink's goroutine had finished.
func (all *sinks) flushMessages() {
	for {
		select {
		case message := <-all.messages:
			all.report(message)
		default:
			return
		}
	}
}

// report prints launch's own message, on a line of its own.
func (all *sinks) report(message string) {
	newline := ""
	if all.stderr.midLine.Swap(false) {
		newline = "\n"
	}
	_ = writeAll(os.Stderr, fmt.Appendf(nil, "%slaunch: %s\n", newline, message)) // there is nowhere else to say so
}

// release ends the unfinished lines of a node that is gone, so that other nodes do not wait for them.
func (all *sinks) release(n *node) {
	for _, s := range all.streams {
		s.queue <- chunk{from: n}
	}
}

// run writes the queued chunks until the queue is closed, and passes launch's own messages to report.
func (s *sink) run(report func(message string), failures chan<- *Failure) {
	for {
		select {
		case c, ok := <-s.queue:
			if !ok {
				if s.err == nil {
					s.check(s.writer.close(), failures)
				}
				return
			}
			s.accept(c, failures)
		case message := <-s.messages:
			for range len(s.queue) { // first write the queued output, which may hold the failed rank's own error
				s.accept(<-s.queue, failures)
			}
			report(message)
		}
	}
}

// accept writes c, unless another node is in the middle of a line, and then any held chunks that c has unblocked.
func (s *sink) accept(c chunk, failures chan<- *Failure) {
	s.held = append(s.held, c)
	for {
		i := slices.IndexFunc(s.held, func(c chunk) bool { return s.lineOwner == nil || c.from == s.lineOwner })
		if i < 0 {
			return
		}
		c = s.held[i]
		s.lineOwner = nil
		s.held = slices.Delete(s.held, i, i+1)
		if len(c.data) > 0 && c.data[len(c.data)-1] != '\n' {
			s.lineOwner = c.from
		}
		if len(c.data) > 0 && s.err == nil { // all that comes after an error is dropped
			s.check(s.writer.write(c.rank, c.data), failures)
		}
		if c.data != nil { // a chunk from release is not a frame, and needs no acknowledgement
			c.from.Send(wire.Frame{Kind: wire.OutputAck, Value: int(s.stream)})
		}
	}
}

// check records the result of a write, and fails the job if it is an error.
func (s *sink) check(err error, failures chan<- *Failure) {
	s.err = err
	if errors.Is(err, unix.EPIPE) {
		failures <- signalFailure(unix.SIGPIPE)
	} else if err != nil {
		failures <- &Failure{Status: 1, Message: "the job's output is lost: " + err.Error()}
	}
}
