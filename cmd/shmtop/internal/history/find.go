package history

import (
	"context"
	"errors"
	"fmt"
	"slices"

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

// Find looks up the last run of the jobs with some ids, as they were typed.
func (s Source) Find(ctx context.Context, ids []string) (*Found, error) {
	selectors, err := parseSelectors(ids)
	if err != nil {
		return nil, err
	}
	found := &Found{Version: Version, Arrays: []*Array{}}
	recorded := make([][]*record.Summary, len(selectors))
	latest := make([][]*record.Summary, len(selectors))
	for i, selected := range selectors {
		recorded[i], err = s.Store.Job(selected.id)
		if err != nil && !errors.Is(err, record.ErrNoRecord) {
			return nil, err
		}
		latest[i] = slices.DeleteFunc(record.Latest(recorded[i]), selected.excludes)
		if len(latest[i]) == 0 {
			found.Missing = append(found.Missing, fmt.Errorf(
				"%w of job %s in %s: it has not started, it was too short to be seen, its nodes were not recorded, "+
					"or its record has expired or is private",
				record.ErrNoRecord, selected.typed, s.Store.Dir))
		}
	}
	outcomes := s.outcomes(ctx, slices.Concat(latest...))
	listed := map[string]bool{}
	for i, selected := range selectors {
		var jobs []*Job
		for _, run := range latest[i] {
			jobs = append(jobs, newJob(run, record.Earlier(recorded[i], run), outcomes[run]))
		}
		found.add(selected, jobs, listed)
	}
	return found, nil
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
