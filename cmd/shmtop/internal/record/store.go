package record

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// Store is a directory of records, which many nodes may write at once. One account must run all their recorders. A Store keeps no
// state, so its methods may be called concurrently. They block for as long as the file system does.
type Store struct {
	Dir string
	// Skipped, if it is set, is told of each record or directory that a reader leaves out. The error names the file.
	Skipped func(error)
}

func (s *Store) skip(err error) {
	if s.Skipped != nil {
		s.Skipped(err)
	}
}

// owner returns the uid that owns the store's directory. It fails if others may write there, since they could forge records, or
// plant links for the recorder to follow.
func (s *Store) owner() (int, error) {
	info, err := os.Stat(s.Dir)
	switch {
	case err != nil:
		return 0, err
	case !info.IsDir():
		return 0, fmt.Errorf("%s is not a directory", s.Dir)
	case info.Mode()&0o022 != 0:
		return 0, fmt.Errorf("users other than its owner may write to %s, and could forge records: run chmod go-w on it", s.Dir)
	}
	return ownerOf(info), nil
}

func ownerOf(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

// Prepare creates the store's directory if it is missing, and returns an error if records cannot be saved there safely. Save
// calls it too.
func (s *Store) Prepare() error {
	if err := makeDirs(s.Dir, publicDirMode); err != nil {
		return err
	}
	owner, err := s.owner()
	if err != nil || owner == os.Geteuid() {
		return err
	}
	// With root_squash, an NFS server gives root's files to another account, and only a new file shows which.
	probe, err := os.CreateTemp(s.Dir, ".probe")
	if err != nil {
		return err
	}
	info, err := probe.Stat()
	err = errors.Join(err, probe.Close(), os.Remove(probe.Name()))
	if err == nil && ownerOf(info) != owner {
		return fmt.Errorf("%s belongs to uid %d, who could forge records: give it to the recorder's uid, %d", s.Dir, owner, ownerOf(info))
	}
	return err
}

// days returns the names of the store's days, oldest first.
func (s *Store) days() ([]string, error) {
	_, err := s.owner()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("no directory of records (%w): set SHMTOP_RECORDS or --from to that of shmtop serve --record", err)
	}
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(s.Dir)
	var days []string
	for _, entry := range entries {
		if _, notDate := time.Parse(time.DateOnly, entry.Name()); notDate == nil && entry.IsDir() {
			days = append(days, entry.Name())
		}
	}
	return days, err
}

// Expire removes all nodes' records of the days, in UTC, that ended before cutoff. While no day is due it lists one directory, so
// every node may call it every hour.
func (s *Store) Expire(cutoff time.Time) error {
	if err := s.Prepare(); err != nil {
		return err
	}
	days, err := s.days()
	for _, day := range days {
		if day < dayOf(cutoff) {
			err = errors.Join(err, removeDay(filepath.Join(s.Dir, day)))
		}
	}
	return err
}

// removeDay removes a day's buckets in random order, so that nodes that expire it at the same time divide the work.
func removeDay(dir string) error {
	buckets, _ := os.ReadDir(dir) // the last RemoveAll meets and returns any error that matters
	for _, i := range rand.Perm(len(buckets)) {
		_ = os.RemoveAll(filepath.Join(dir, buckets[i].Name()))
	}
	return unlessGone(os.RemoveAll(dir))
}

// unlessGone drops the error for a file that does not exist, or that another NFS client has removed.
func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESTALE) {
		return nil
	}
	return err
}
