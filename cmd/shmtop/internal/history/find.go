package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
)

// Source is where the answers come from.
type Source struct {
	Store *record.Store
	// Warn is told why Slurm's own figures are missing, if sacct fails.
	Warn func(error)
}

// Found holds the jobs that the user named. Jobs has the tasks of Arrays too.
type Found struct {
	Version int      `json:"version"`
	Jobs    []*Job   `json:"jobs"`
	Arrays  []*Array `json:"arrays"`
	// Missing has an error for each id without a record.
	Missing []error `json:"-"`

	// sections are the jobs and arrays that the text shows, in the order of their ids on the command line.
	sections []section
}

type section interface{ text(width int) string }

// Find looks up the last run of the jobs with some ids, as they were typed. It waits a moment for the last records of jobs
// that have just ended.
func (s Source) Find(ctx context.Context, ids []string) (*Found, error) {
	selectors, err := parseSelectors(ids)
	if err != nil {
		return nil, err
	}
	found, known, err := s.find(ctx, selectors)
	if err != nil {
		return nil, err
	}
	if waited := s.awaitLastRecords(ctx, known); waited {
		found, _, err = s.find(ctx, selectors)
	}
	return found, err
}

const (
	// saveDelay is how long after a job's end its last records are waited for, and savePoll is how often they are read meanwhile.
	saveDelay = 15 * time.Second
	savePoll  = 250 * time.Millisecond
)

// awaitLastRecords waits while a run that Slurm has just ended is still running in its records. It reports whether there was one.
func (s Source) awaitLastRecords(ctx context.Context, known outcomes) (waited bool) {
	ctx, cancel := context.WithTimeout(ctx, saveDelay) // Slurm's clock may be ahead of this host's
	defer cancel()
	for run, o := range known {
		for running := run.Running; running && time.Since(o.end) < saveDelay && ctx.Err() == nil; {
			waited = true
			time.Sleep(savePoll)
			saved, _ := s.Store.Job(run.Job.ID) // find reports an error that lasts
			running = slices.ContainsFunc(saved, func(other *record.Summary) bool {
				return other.Running && other.Job.ID == run.Job.ID && other.Job.Restarts == run.Job.Restarts
			})
		}
	}
	return waited
}

func (s Source) find(ctx context.Context, selectors []selector) (*Found, outcomes, error) {
	found := &Found{Version: Version, Arrays: []*Array{}}
	recorded := make([][]*record.Summary, len(selectors))
	latest := make([][]*record.Summary, len(selectors))
	for i, selected := range selectors {
		var err error
		recorded[i], err = s.Store.Job(selected.id)
		if err != nil && !errors.Is(err, record.ErrNoRecord) {
			return nil, nil, err
		}
		latest[i] = slices.DeleteFunc(record.Latest(recorded[i]), selected.excludes)
		if len(latest[i]) == 0 {
			found.Missing = append(found.Missing, fmt.Errorf(
				"%w of job %s in %s: it has not started, it was too short to be seen, its nodes were not recorded, "+
					"or its record has expired or is private",
				record.ErrNoRecord, selected.typed, s.Store.Dir))
		}
	}
	known := s.outcomes(ctx, slices.Concat(latest...))
	listed := map[string]bool{}
	for i, selected := range selectors {
		var jobs []*Job
		for _, run := range latest[i] {
			jobs = append(jobs, newJob(run, record.Earlier(recorded[i], run), known[run]))
		}
		found.add(selected, jobs, listed)
	}
	return found, known, nil
}

// add adds the jobs that one id selects. listed has the ids that Jobs holds, since ids may overlap.
func (f *Found) add(selected selector, jobs []*Job, listed map[string]bool) {
	whole := slices.ContainsFunc(jobs, func(j *Job) bool { return isTask(j.ID) && record.Leader(j.ID) == selected.id })
	if whole {
		array := newArray(selected.id, jobs)
		f.Arrays = append(f.Arrays, array)
		f.sections = append(f.sections, array)
	}
	for _, j := range jobs {
		shown := slices.ContainsFunc(f.sections, func(s section) bool { other, isJob := s.(*Job); return isJob && other.ID == j.ID })
		if !whole && !shown {
			f.sections = append(f.sections, j)
		}
		if !listed[j.ID] {
			f.Jobs = append(f.Jobs, j)
		}
		listed[j.ID] = true
	}
}
