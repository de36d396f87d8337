package controller

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
)

// sink writes one stream of the job. It runs apart from the rest, since its reader may stall.
// An agent keeps the lines of its own ranks whole, and the sink those of different nodes.
type sink struct {
	stream wire.Stream
	layout layout
	queue  chan chunk  // has room for all that the agents may send ahead
	notes  chan string // launch's own messages, with room for all that a job can cause
	floor  *node       // the node whose line is partly written, if any
	held   []chunk     // those of other nodes, which wait for the end of that line
	err    error
}

// chunk is the content of an Output frame.
type chunk struct {
	data []byte
	rank int
	from *node
}

type sinks struct {
	of     [wire.Streams]*sink
	merged bool    // both streams lead to one place, such as a terminal
	errors *stream // where launch's messages appear
	notes  chan string

	terminals [wire.Streams]wire.Terminal // those on which the ranks' output appears
}

func newSinks(job Job) (*sinks, error) {
	all := &sinks{merged: job.OutputDir == "" && isSameFile(os.Stdout, os.Stderr), notes: make(chan string, job.Plan.Size()+2)}
	if job.OutputDir == "" {
		all.terminals = [...]wire.Terminal{wire.Stdout: terminalOf(unix.Stdout), wire.Stderr: terminalOf(unix.Stderr)}
	}
	ofErrors := wire.Stderr
	if all.merged {
		ofErrors = wire.Stdout
	}
	var err error
	for number, file := range map[wire.Stream]*os.File{wire.Stdout: os.Stdout, wire.Stderr: os.Stderr} {
		own := &stream{file: file, tagged: job.TagOutput}
		s := &sink{stream: number, layout: own, queue: make(chan chunk, len(job.Plan)*(wire.Window+1))}
		if number == ofErrors {
			all.errors, s.notes = own, all.notes
		}
		if job.OutputDir != "" && err == nil {
			s.layout, err = newRankFiles(job.OutputDir, number, job.Plan.Size())
		}
		all.of[number] = s
	}
	return all, err
}

func isSameFile(a, b *os.File) bool {
	infoA, errA := a.Stat()
	infoB, errB := b.Stat()
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// note is report for a job that still runs. It does not wait for the reader.
func (all *sinks) note(message string) { all.notes <- message }

// reportNotes prints the notes that came too late for write.
func (all *sinks) reportNotes() {
	for {
		select {
		case message := <-all.notes:
			all.report(message)
		default:
			return
		}
	}
}

// report prints launch's own message, on a line of its own.
func (all *sinks) report(message string) {
	newline := ""
	if all.errors.midLine.Swap(false) {
		newline = "\n"
	}
	_ = writeAll(os.Stderr, fmt.Appendf(nil, "%slaunch: %s\n", newline, message)) // there is nowhere else to say so
}

// release keeps the others from waiting for the end of a line from a node that is gone.
func (all *sinks) release(n *node) {
	for _, s := range all.of {
		s.queue <- chunk{from: n}
	}
}

// write empties the queue until it is closed, and hands the notes to report.
func (s *sink) write(report func(note string), faults chan<- *Failure) {
	for {
		select {
		case c, ok := <-s.queue:
			if !ok {
				if s.err == nil {
					s.check(s.layout.close(), faults)
				}
				return
			}
			s.take(c, faults)
		case note := <-s.notes:
			for range len(s.queue) { // these may be the last words of the rank that the note is about
				s.take(<-s.queue, faults)
			}
			report(note)
		}
	}
}

// take writes all that may be written now that c has come.
func (s *sink) take(c chunk, faults chan<- *Failure) {
	s.held = append(s.held, c)
	for {
		i := slices.IndexFunc(s.held, func(c chunk) bool { return s.floor == nil || c.from == s.floor })
		if i < 0 {
			return
		}
		c, s.floor = s.held[i], nil
		s.held = slices.Delete(s.held, i, i+1)
		if len(c.data) > 0 && c.data[len(c.data)-1] != '\n' {
			s.floor = c.from
		}
		if len(c.data) > 0 && s.err == nil { // all that comes after an error is dropped
			s.check(s.layout.write(c.rank, c.data), faults)
		}
		if c.data != nil { // release's is no frame
			c.from.Send(wire.Frame{Kind: wire.Written, Value: int(s.stream)})
		}
	}
}

func (s *sink) check(err error, faults chan<- *Failure) {
	if s.err = err; errors.Is(err, unix.EPIPE) {
		faults <- signalFailure(unix.SIGPIPE)
	} else if err != nil {
		faults <- &Failure{Status: 1, Message: "the job's output is lost: " + err.Error()}
	}
}
