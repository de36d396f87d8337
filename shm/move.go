package shm

import (
	"errors"
	"fmt"

	"github.com/onecopy-hpc/onecopy/internal/fdpass"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/internal/sharedbuf"
)

// Move gives a segment that is mapped for writing new addresses, and returns its bytes there. The old addresses become
// inaccessible, as after Close, and the new ones are aligned as those of Map are. Move needs Linux 5.13. If it fails, close
// the segment.
func (s *Segment) Move() ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkWritable(); err != nil {
		return nil, err
	}
	if s.mapping == nil {
		return []byte{}, nil
	}
	moved, err := mappings.MovePages(s.mapping)
	if err != nil {
		return nil, fmt.Errorf("moving a segment: %w", err)
	}
	sharedbuf.Unregister(s.mapping)
	err = retired.add(s.mapping)
	s.mapping = moved
	return moved[:s.size:s.size], errors.Join(err, fdpass.Control(s.file, func(fd int) error {
		sharedbuf.Register(moved, fd, nil)
		return nil
	}))
}
