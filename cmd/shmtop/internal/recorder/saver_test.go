package recorder

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
)

func discard(string, ...any) {}

func recordOf(number, name string) *record.Record {
	return &record.Record{Job: record.Job{Number: number, Name: name}}
}

func TestSaverKeepsTheLatestRecordOfEachRun(t *testing.T) {
	var saved []string
	var failure error = syscall.ENOSPC
	var s *saver
	s = newSaver(func(r *record.Record) error {
		if failure == nil {
			saved = append(saved, r.Job.Name)
		}
		if r.Job.Name == "b1" && failure == nil {
			s.add(recordOf("2", "b2"), time.Now()) // as if it came while the save was under way
		}
		return failure
	}, discard)
	began := time.Now()
	s.add(recordOf("1", "a1"), began)
	s.add(recordOf("2", "b1"), began)
	s.saveFirst()
	s.add(recordOf("1", "a2"), began.Add(time.Second))
	if status, delay := s.status(), s.delay(began.Add(time.Minute)); status.Unsaved != 2 || status.Failures != 1 || delay != time.Minute {
		t.Errorf("got %+v and a delay of %v", status, delay)
	}
	failure = nil
	for s.status().Unsaved > 0 {
		s.saveFirst()
	}
	if want := []string{"b1", "a2", "b2"}; !slices.Equal(saved, want) {
		t.Errorf("saved %q, want %q", saved, want)
	}
}

func TestSaverIsBounded(t *testing.T) {
	s := newSaver(nil, discard)
	for number := range maxUnsaved + 3 {
		s.add(recordOf(strconv.Itoa(number), ""), time.Now())
	}
	s.add(recordOf("0", "newer"), time.Now())
	if status := s.status(); status.Unsaved != maxUnsaved || status.Dropped != 3 {
		t.Errorf("got %+v", status)
	}
}

func TestControllerThatIsDownGetsFewRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, upAt := newController(discard), time.Now().Add(10*time.Minute)
		unanswered, answered := 0, 0
		c.readSite = func(context.Context) (slurm.Site, error) { return slurm.Site{}, nil }
		c.readDetails = func(_ context.Context, job string) (slurm.Details, error) {
			if time.Now().Before(upAt) {
				unanswered++
				return slurm.Details{}, errors.New("unable to contact the controller")
			}
			answered++
			if job == "0" {
				return slurm.Details{}, slurm.ErrUnknownJob
			}
			return slurm.Details{ID: job}, nil
		}
		for number := range 200 {
			c.ask(question{number: strconv.Itoa(number)})
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		delivered := 0
		c.run(ctx, func(answer) { delivered++ })
		if unanswered > 10 || answered != 200 || delivered != 200 {
			t.Errorf("%d requests failed, %d were answered and %d delivered", unanswered, answered, delivered)
		}
	})
}
