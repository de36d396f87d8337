package record

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// readers is how many files are read at once. It is above the number of cores, since a shared file system is slow to answer.
const readers = 8

// ErrNoRecord is returned, wrapped, for a job of which the caller can read no record.
var ErrNoRecord = errors.New("no record")

// Job returns every recorded run with an id, ordered by id and then by start. The id is a job's own number, 81723_5, 81723+1, or
// the number of a whole array or heterogeneous job. [Latest] leaves out earlier runs, and earlier jobs that had the number.
func (s *Store) Job(id string) ([]*Summary, error) {
	if err := CheckID(id); err != nil {
		return nil, err
	}
	days, err := s.days()
	if err != nil {
		return nil, err
	}
	records, moved := s.readJob(days, id)
	if moved || len(records) == 0 {
		// A save may have moved a record to a directory that was already listed, or to a new day.
		days, _ = s.days() // it has just succeeded
		records, _ = s.readJob(days, id)
	}
	if len(records) == 0 {
		return nil, fmt.Errorf("%w of job %s in %s", ErrNoRecord, id, s.Dir)
	}
	return summarize(records, time.Now()), nil
}

// Earlier looks up the runs that a run from [Store.Each] had before it was requeued.
func (s *Store) Earlier(run *Summary) []*Summary {
	if run.Job.Restarts == 0 {
		return nil
	}
	runs, _ := s.Job(run.Job.ID) // it fails only if the records have just expired
	at := slices.IndexFunc(runs, func(other *Summary) bool { return other.Start.Equal(run.Start) })
	if at < 0 {
		return nil
	}
	return Earlier(runs, runs[at])
}

func (s *Store) readJob(days []string, id string) (records []*Record, moved bool) {
	var files []file
	otherBuckets := map[string]bool{}
	for _, f := range s.list(days, bucketOf(id), nil) {
		switch {
		case f.isAlias() && f.number == id && CheckID(f.id) == nil:
			otherBuckets[bucketOf(f.id)] = true
		case !f.isAlias() && (f.id == id || f.number == id || Leader(f.id) == id):
			files = append(files, f)
		}
	}
	for bucket := range otherBuckets {
		files = append(files, slices.DeleteFunc(s.list(days, bucket, nil), func(f file) bool { return f.isAlias() || f.number != id })...)
	}
	return s.read(files)
}

// Query selects runs. Its zero value selects all.
type Query struct {
	// Since leaves out the runs that were last seen before it.
	Since time.Time
	// UID and Account, if they are set, leave out the runs of other users and accounts.
	UID     *int
	Account string
}

// Each calls visit for every run that a query selects and that the caller may read, in no particular order. It holds the records
// of only one bucket at a time.
func (s *Store) Each(q Query, visit func(*Summary)) error {
	days, err := s.days()
	if err != nil {
		return err
	}
	firstDay := dayOf(q.Since)
	daysOfBucket := map[string][]string{}
	for _, day := range days {
		for _, bucket := range s.names(filepath.Join(s.Dir, day)) {
			daysOfBucket[bucket] = append(daysOfBucket[bucket], day)
		}
	}
	for _, bucket := range slices.Sorted(maps.Keys(daysOfBucket)) {
		days := daysOfBucket[bucket]
		if days[len(days)-1] < firstDay {
			continue
		}
		records, _ := s.read(ofRecentJobs(s.list(days, bucket, q.UID), firstDay))
		for _, run := range summarize(records, time.Now()) {
			if !run.Updated.Before(q.Since) && (q.Account == "" || strings.EqualFold(q.Account, run.Job.Account)) {
				visit(run)
			}
		}
	}
	return nil
}

// ofRecentJobs keeps the records of the jobs that have a record on firstDay or later. A job may have ended earlier on some nodes.
func ofRecentJobs(files []file, firstDay string) []file {
	recent := map[string]bool{}
	for _, f := range files {
		if f.day >= firstDay {
			recent[f.number] = true
		}
	}
	return slices.DeleteFunc(files, func(f file) bool { return f.isAlias() || !recent[f.number] })
}

// list returns the files of one bucket on some days. If uid is not nil, it lists only that user's.
func (s *Store) list(days []string, bucket string, uid *int) []file {
	var files []file
	for _, day := range days {
		bucketDir := filepath.Join(s.Dir, day, bucket)
		for _, owner := range s.names(bucketDir) {
			if uid != nil && strings.TrimSuffix(owner, privateSuffix) != strconv.Itoa(*uid) {
				continue
			}
			dir := filepath.Join(bucketDir, owner)
			for _, name := range s.names(dir) {
				if strings.HasSuffix(name, recordSuffix) || strings.HasSuffix(name, aliasSuffix) {
					files = append(files, newFile(day, dir, name))
				}
			}
		}
	}
	return files
}

// names lists a directory. A missing directory is empty, and so is another user's private one.
func (s *Store) names(dir string) []string {
	entries, err := os.ReadDir(dir)
	private := errors.Is(err, fs.ErrPermission) && strings.HasSuffix(dir, privateSuffix)
	switch {
	case private && filepath.Base(dir) == strconv.Itoa(os.Geteuid())+privateSuffix:
		s.skip(fmt.Errorf("%w: private records need a file system with access control lists", err))
	case !private && unlessGone(err) != nil:
		s.skip(err)
	}
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}

// read returns the records in some files. moved says that a file was gone, as it is when a save has moved its record.
func (s *Store) read(files []file) (records []*Record, moved bool) {
	records = make([]*Record, len(files))
	failures := make([]error, len(files))
	var next atomic.Int64
	var reading sync.WaitGroup
	for range min(readers, len(files)) {
		reading.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(files)); i = next.Add(1) - 1 {
				records[i], failures[i] = readFile(filepath.Join(files[i].dir, files[i].name))
			}
		})
	}
	reading.Wait()
	for _, err := range failures {
		if unlessGone(err) != nil {
			s.skip(err)
		} else if err != nil {
			moved = true
		}
	}
	return slices.DeleteFunc(records, func(r *Record) bool { return r == nil }), moved
}
