package status

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// ErrNoRank is returned for a process that is not a rank of a job, or has not joined one yet.
var ErrNoRank = errors.New("it is not a rank of a onecopy job")

// maxRanks bounds the work that a corrupt header can cause. It is far more ranks than a node runs.
const maxRanks = 1 << 16

// Read returns the pages of all ranks that share a node with the process pid. That process must be a rank, and must
// belong to the caller's user. The proc file system is mounted at procRoot. A rank that has ended leaves its last page
// behind.
func Read(procRoot string, pid int) ([]Rank, error) {
	segment, err := Open(procRoot, pid)
	if err != nil {
		return nil, err
	}
	defer segment.Close()
	return Parse(segment)
}

// Open opens the message segment of the process pid, for [Parse].
func Open(procRoot string, pid int) (*os.File, error) {
	dir := filepath.Join(procRoot, strconv.Itoa(pid), "fd")
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if target, _ := os.Readlink(path); target != "/memfd:"+SegmentLabel+" (deleted)" {
			continue
		}
		// The process may have reused the descriptor meanwhile. O_NONBLOCK keeps a pipe from blocking the open.
		return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	}
	return nil, fmt.Errorf("pid %d: %w", pid, ErrNoRank)
}

// Parse reads the pages from a segment. It leaves out a page that is still invalid after three attempts.
func Parse(segment io.ReaderAt) ([]Rank, error) {
	var h header
	if err := binary.Read(io.NewSectionReader(segment, 0, pageSize), binary.NativeEndian, &h); err != nil || h.Magic != magic {
		return nil, ErrNoRank
	}
	if h.Version != version || h.Ranks > maxRanks {
		return nil, fmt.Errorf("the job's status has version %d and %d ranks; this program reads version %d", h.Version, h.Ranks, version)
	}
	var ranks []Rank
	memory := make([]byte, pageSize)
	for nth := range int64(h.Ranks) {
		for range 3 {
			if _, err := segment.ReadAt(memory, (1+nth)*pageSize); err != nil {
				return nil, fmt.Errorf("reading a rank's status: %w", err)
			}
			if r, ok := decode(memory); ok {
				ranks = append(ranks, r)
				break
			}
		}
	}
	return ranks, nil
}
