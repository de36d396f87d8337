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
	queue   chan chunk // has room for all that the agents may send ahead
	midLine atomic.Bool
}

type chunk struct {
	data []byte
	from *node
}

type sinks [wire.Streams]*sink

func newSinks(nodes int) *sinks {
	var all sinks
	for stream, file := range map[wire.Stream]*os.File{wire.Stdout: os.Stdout, wire.Stderr: os.Stderr} {
		all[stream] = &sink{stream: stream, file: file, queue: make(chan chunk, nodes*wire.Window)}
	}
	return &all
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
	if all[wire.Stderr].midLine.Load() || all.merged() && all[wire.Stdout].midLine.Load() {
		newline = "\n"
	}
	fmt.Fprintf(all[wire.Stderr].file, "%slaunch: %s\n", newline, message)
}

// write empties the queue until it is closed. After an error, which it reports once, it drops the rest.
func (s *sink) write(faults chan<- *Failure) {
	var err error
	for c := range s.queue {
		if err == nil {
			s.midLine.Store(c.data[len(c.data)-1] != '\n')
			if _, err = s.file.Write(c.data); errors.Is(err, unix.EPIPE) {
				faults <- signalFailure(unix.SIGPIPE)
			} else if err != nil {
				faults <- &Failure{Status: 1, Message: "the job's output is lost: " + err.Error()}
			}
		}
		c.from.Send(wire.Frame{Kind: wire.Written, Value: int(s.stream)})
	}
}
