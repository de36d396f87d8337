package front

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
)

// sink writes one stream of the job. It runs apart from the rest, since its reader may stall.
type sink struct {
	stream  wire.Stream
	file    *os.File
	queue   chan chunk  // has room for all that the agents may send ahead
	notes   chan string // launch's own messages, with room for one about each rank
	midLine atomic.Bool
	err     error
}

type chunk struct {
	data []byte
	from *node
}

type sinks [wire.Streams]*sink

func newSinks(nodes, ranks int) *sinks {
	var all sinks
	for stream, file := range map[wire.Stream]*os.File{wire.Stdout: os.Stdout, wire.Stderr: os.Stderr} {
		all[stream] = &sink{stream: stream, file: file, queue: make(chan chunk, nodes*wire.Window)}
	}
	all.ofErrors().notes = make(chan string, ranks)
	return &all
}

// ofErrors returns the sink that the ranks' errors pass through.
func (all *sinks) ofErrors() *sink {
	if all.merged() {
		return all[wire.Stdout]
	}
	return all[wire.Stderr]
}

// note is report for a job that still runs. It does not wait for the reader.
func (all *sinks) note(message string) { all.ofErrors().notes <- message }

// reportNotes prints the notes that came too late for write.
func (all *sinks) reportNotes() {
	for notes := all.ofErrors().notes; ; {
		select {
		case message := <-notes:
			all.report(message)
		default:
			return
		}
	}
}

// merged reports whether both streams lead to one place, such as a terminal.
func (all *sinks) merged() bool {
	stdout, errOut := all[wire.Stdout].file.Stat()
	stderr, errErr := all[wire.Stderr].file.Stat()
	return errOut == nil && errErr == nil && os.SameFile(stdout, stderr)
}

// report prints launch's own message, on a line of its own.
func (all *sinks) report(message string) {
	newline := ""
	if all.ofErrors().midLine.Swap(false) {
		newline = "\n"
	}
	fmt.Fprintf(all[wire.Stderr].file, "%slaunch: %s\n", newline, message)
}

// write empties the queue until it is closed, and hands the notes to report.
func (s *sink) write(report func(note string), faults chan<- *Failure) {
	for {
		select {
		case c, ok := <-s.queue:
			if !ok {
				return
			}
			s.writeChunk(c, faults)
		case note := <-s.notes:
			for range len(s.queue) { // these may be the last words of the rank that the note is about
				s.writeChunk(<-s.queue, faults)
			}
			report(note)
		}
	}
}

// writeChunk reports an error once, and drops all that comes after it.
func (s *sink) writeChunk(c chunk, faults chan<- *Failure) {
	if s.err == nil {
		s.midLine.Store(c.data[len(c.data)-1] != '\n')
		if _, s.err = s.file.Write(c.data); errors.Is(s.err, unix.EPIPE) {
			faults <- signalFailure(unix.SIGPIPE)
		} else if s.err != nil {
			faults <- &Failure{Status: 1, Message: "the job's output is lost: " + s.err.Error()}
		}
	}
	c.from.Send(wire.Frame{Kind: wire.Written, Value: int(s.stream)})
}
