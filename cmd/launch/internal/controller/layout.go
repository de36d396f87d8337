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

// layout is the form in which one stream of the ranks is written.
type layout interface {
	write(rank int, data []byte) error
	close() error
}

// stream writes to one of launch's own streams.
type stream struct {
	file    *os.File
	tagged  bool
	midLine atomic.Bool // launch's own messages end the line
	last    int         // the rank that wrote last
	buffer  []byte
}

func (s *stream) write(rank int, data []byte) error {
	midLine := s.midLine.Swap(data[len(data)-1] != '\n')
	if s.tagged {
		data = s.tag(rank, data, midLine)
	}
	return writeAll(s.file, data)
}

// tag puts the rank before each line. No line holds the text of two ranks.
func (s *stream) tag(rank int, data []byte, midLine bool) []byte {
	b, tag := s.buffer[:0], "["+strconv.Itoa(rank)+"] "
	if midLine && rank != s.last {
		b, midLine = append(b, '\n'), false
	}
	for line := range bytes.Lines(data) {
		if !midLine {
			b = append(b, tag...)
		}
		b, midLine = append(b, line...), false
	}
	s.buffer, s.last = b, rank
	return b
}

func (*stream) close() error { return nil }

// maxOpenFiles keeps a job of thousands of ranks within the limit on descriptors.
const maxOpenFiles = 256

// rankFiles writes a file for each rank.
type rankFiles struct {
	dir, suffix string
	open        map[int]*os.File
}

// newRankFiles makes all the files empty, so that none holds the output of an earlier job.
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
		if file, err = os.OpenFile(f.path(rank), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666); err != nil {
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
