package recorder

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/internal/backoff"
)

const (
	// maxUnsaved bounds the records that wait in memory for a file system that is full or hangs. They take about 2 KiB each.
	maxUnsaved = 8192
	// After a failed save, the pause doubles from firstSaveRetry to maxSaveRetry.
	firstSaveRetry, maxSaveRetry = 250 * time.Millisecond, 10 * time.Second
	// checkTimeout and stopTimeout are how long the recorder waits for the file system when it starts and when it stops.
	checkTimeout, stopTimeout = 2 * time.Second, 5 * time.Second
	expireInterval            = time.Hour
)

// checkStore returns an error if a store is set up wrongly. A file system that is full, failing or hung may recover, and must not
// keep the metrics from being served.
func checkStore(store *record.Store) error {
	result := make(chan error, 1)
	go func() { result <- store.Prepare() }()
	select {
	case err := <-result:
		errno, _ := errors.AsType[syscall.Errno](err)
		if err != nil && !slices.Contains([]syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EIO, syscall.ESTALE}, errno) {
			return fmt.Errorf("cannot record in %s: %w", store.Dir, err)
		}
	case <-time.After(checkTimeout):
	}
	return nil
}

// loadAndSave reads the records that an earlier recorder left unfinished, and then saves records for as long as the process lives.
func (r *Recorder) loadAndSave(ctx context.Context) {
	for pause := firstSaveRetry; ; pause = min(2*pause, maxSaveRetry) {
		unfinished, err := r.options.Store.Unfinished(r.host)
		if err != nil {
			r.saver.noteFailure(fmt.Errorf("reading the unfinished records: %w", err))
			time.Sleep(pause)
			continue
		}
		r.post(ctx, func() {
			for _, saved := range unfinished {
				r.runs.activate(resume(saved))
			}
			r.loaded = true
		})
		break
	}
	r.saver.run()
}

// expire removes old records until ctx is done.
func (r *Recorder) expire(ctx context.Context) {
	for r.options.Keep > 0 && ctx.Err() == nil {
		if err := r.options.Store.Expire(time.Now().Add(-r.options.Keep)); err != nil {
			r.log("removing old records: %v", err)
		}
		backoff.Pause(ctx, expireInterval)
	}
}

// runKey identifies a run on a node, as the store does.
type runKey struct {
	number, node string
	start        int64
}

// unsaved is the latest record of a run, and the time since which the run has had a record waiting.
type unsaved struct {
	record *record.Record
	since  time.Time
}

// saver writes records in its own goroutine, and keeps those that it cannot write yet. Its other methods never block.
type saver struct {
	save  func(*record.Record) error
	log   func(string, ...any)
	added chan struct{}

	mutex   sync.Mutex
	unsaved map[runKey]unsaved
	// queue has the keys of unsaved, in the order in which they are tried. The first stays there while it is being saved.
	queue             []runKey
	failures, dropped int64
	failing           bool
}

func newSaver(save func(*record.Record) error, log func(string, ...any)) *saver {
	return &saver{save: save, log: log, added: make(chan struct{}, 1), unsaved: map[runKey]unsaved{}}
}

// add queues a record, in place of any earlier one of its run. If too many wait, the record is dropped.
func (s *saver) add(r *record.Record, now time.Time) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	key := runKey{r.Job.Number, r.Node, r.Start.UnixMilli()}
	earlier, waits := s.unsaved[key]
	switch {
	case waits:
		now = earlier.since
	case len(s.queue) >= maxUnsaved:
		s.dropped++
		return
	default:
		s.queue = append(s.queue, key)
	}
	s.unsaved[key] = unsaved{r, now}
	select {
	case s.added <- struct{}{}:
	default:
	}
}

func (s *saver) run() {
	for range s.added {
		for pause := firstSaveRetry; s.status().Unsaved > 0; {
			if s.saveFirst() {
				pause = firstSaveRetry
				continue
			}
			time.Sleep(pause)
			pause = min(2*pause, maxSaveRetry)
		}
	}
}

// saveFirst tries to save the first record of the queue, and reports whether it could. A record that fails goes to the back.
func (s *saver) saveFirst() bool {
	s.mutex.Lock()
	key := s.queue[0]
	r := s.unsaved[key].record
	s.mutex.Unlock()
	began := time.Now()
	err := s.save(r)
	if err != nil {
		s.noteFailure(fmt.Errorf("saving the record of job %s: %w", r.Job.ID, err))
	}

	s.mutex.Lock()
	s.queue = s.queue[1:]
	switch latest := s.unsaved[key].record; {
	case err != nil:
		s.queue = append(s.queue, key)
	case latest != r:
		s.queue = append(s.queue, key)
		s.unsaved[key] = unsaved{latest, began}
	default:
		delete(s.unsaved, key)
	}
	recovered := s.failing && len(s.queue) == 0
	s.failing = s.failing && !recovered
	s.mutex.Unlock()
	if recovered {
		s.log("every record is saved again")
	}
	return err == nil
}

// noteFailure counts a failure, and logs it if it is the first since all records were saved.
func (s *saver) noteFailure(err error) {
	s.mutex.Lock()
	isFirst := !s.failing
	s.failing = true
	s.failures++
	s.mutex.Unlock()
	if isFirst {
		s.log("%v; records wait in memory until they can be saved", err)
	}
}

// flush waits until every record is saved, or for timeout.
func (s *saver) flush(timeout time.Duration) {
	for deadline := time.Now().Add(timeout); s.status().Unsaved > 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.log("stopping with %d records unsaved", s.status().Unsaved)
			return
		}
	}
}

func (s *saver) status() SaveStatus {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return SaveStatus{Unsaved: len(s.queue), Failures: s.failures, Dropped: s.dropped}
}

// delay returns how long the oldest record has waited.
func (s *saver) delay(now time.Time) (longest time.Duration) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, waiting := range s.unsaved {
		longest = max(longest, now.Sub(waiting.since))
	}
	return longest
}
