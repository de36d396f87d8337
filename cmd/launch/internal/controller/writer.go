package controller

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
)

// outputWriter writes one stream of the ranks, either to launch's own stream or to a file for each rank.
type outputWriter interface {
	write(rank int, data []byte) error
	close() error
}

// streamWriter writes to one of launch's own streams.
type streamWriter struct {
	file    *os.File
	tagged  bool
	midLine atomic.Bool // the last write ended mid-line; atomic because sinks.report ends such a line from another goroutine
	last    int         // the rank that wrote last
	buffer  []byte
}

func (s *streamWriter) write(rank int, data []byte) error {
	midLine := s.midLine.Swap(data[len(data)-1] != '\n')
	if s.tagged {
		data = s.tag(rank, data, midLine)
	}
	return writeAll(s.file, data)
}

// tag puts the rank before each line. It ends another rank's unfinished line first, so that no line mixes two ranks.
func (s *streamWriter) tag(rank int, data []byte, midLine bool) []byte {
	b := s.buffer[:0]
	tag := "[" + strconv.Itoa(rank) + "] "
	if midLine && rank != s.last {
		b = append(b, '\n')
		midLine = false
	}
	for line := range bytes.Lines(data) {
		if !midLine {
			b = append(b, tag...)
		}
		b = append(b, line...)
		midLine = false
	}
	s.buffer = b
	s.last = rank
	return b
}

func (*streamWriter) close() error { return nil }

// maxOpenFiles keeps a job of thousands of ranks within the limit on descriptors.
const maxOpenFiles = 256

// rankFiles writes a file for each rank.
type rankFiles struct {
	dir, suffix string
	open        map[int]*os.File
}

// newRankFiles creates or truncates all the files, so that none holds the output of an earlier job.
func newRankFiles(dir string, of wire.Stream, ranks int) (*rankFiles, error) {
	f := &rankFiles{dir: dir, suffix: [...]string{wire.Stdout: "out", wire.Stderr: "err"}[of], open: map[int]*os.File{}}
	err := os.MkdirAll(dir, 0o777)
	for rank := 0; rank < ranks && err == nil; rank++ {
		err = os.WriteFile(f.path(rank), nil, 0o666)
	}
	return f, err
}

func (f *rankFiles) path(rank int) string {
	return filepath.Join(f.dir, fmt.Sprintf("rank-%d.%s", rank, f.suffix))
}

func (f *rankFiles) write(rank int, data []byte) (err error) {
	file := f.open[rank]
	if file == nil {
		if len(f.open) == maxOpenFiles {
			if err := f.close(); err != nil {
				return err
			}
		}
		file, err = os.OpenFile(f.path(rank), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
		if err != nil {
			return err
		}
		f.open[rank] = file
	}
	_, err = file.Write(data)
	return err
}

func (f *rankFiles) close() (err error) {
	for _, file := range f.open {
		err = errors.Join(err, file.Close())
	}
	clear(f.open)
	return err
}
