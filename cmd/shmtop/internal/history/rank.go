package history

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
)

// By is what a ranking lists.
type By string

// The things that can be ranked.
const (
	ByJob     By = "job"
	ByUser    By = "user"
	ByAccount By = "account"
)

// ParseBy takes the name of a thing that can be ranked, or its plural.
func ParseBy(name string) (By, error) {
	for _, by := range []By{ByJob, ByUser, ByAccount} {
		if name == string(by) || name == string(by)+"s" {
			return by, nil
		}
	}
	return "", fmt.Errorf("cannot rank by %q: want job, user or account", name)
}

// Ranking lists jobs, users or accounts, the most wasteful first. Only one of the three lists is set.
type Ranking struct {
	Version int       `json:"version"`
	Since   time.Time `json:"since"`
	// Total includes the rows that were left off.
	Total    Group   `json:"total"`
	Jobs     []*Job  `json:"jobs,omitzero"`
	Users    []Group `json:"users,omitzero"`
	Accounts []Group `json:"accounts,omitzero"`

	by      By
	leftOff int
}

// Group sums up the runs of a user, of an account or of a whole ranking.
type Group struct {
	Name        string `json:"name"`
	Jobs        int    `json:"jobs"`
	OutOfMemory int    `json:"oom_jobs"`
	Waste
}

func (g *Group) add(run *record.Summary, waste Waste) {
	g.Jobs++
	if run.Report.OOM != nil {
		g.OutOfMemory++
	}
	g.RequestedGiBHours += waste.RequestedGiBHours
	g.WastedGiBHours += waste.WastedGiBHours
}

type rankedRun struct {
	*record.Summary
	wasted float64
}

// Rank ranks the runs that a query selects. It keeps the first top rows, or all if top is 0.
func (s Source) Rank(ctx context.Context, query record.Query, by By, top int) (*Ranking, error) {
	ranking := &Ranking{Version: Version, Since: query.Since, by: by}
	var runs []rankedRun
	groups := map[string]Group{}
	err := s.Store.Each(query, func(run *record.Summary) {
		var waste Waste
		waste.RequestedGiBHours, waste.WastedGiBHours = run.GiBHours()
		ranking.Total.add(run, waste)
		if by == ByJob {
			runs = append(runs, rankedRun{run, waste.WastedGiBHours})
			if top > 0 && len(runs)/2 > top { // a cluster's records need not fit in memory
				runs = mostWasteful(runs, top)
			}
			return
		}
		key, name := run.Job.Account, run.Job.Account
		if by == ByUser {
			key, name = strconv.Itoa(run.Job.UID), run.Job.User
		}
		group := groups[key]
		group.Name = cmp.Or(name, group.Name, key)
		group.add(run, waste)
		groups[key] = group
	})
	if err != nil {
		return nil, err
	}
	if by == ByJob {
		ranking.Jobs = s.describe(ctx, mostWasteful(runs, top))
		ranking.leftOff = ranking.Total.Jobs - len(ranking.Jobs)
		return ranking, nil
	}
	rows := slices.AppendSeq([]Group{}, maps.Values(groups))
	slices.SortFunc(rows, func(a, b Group) int {
		return cmp.Or(cmp.Compare(b.WastedGiBHours, a.WastedGiBHours), cmp.Compare(a.Name, b.Name))
	})
	rows = first(rows, top)
	ranking.leftOff = len(groups) - len(rows)
	if by == ByUser {
		ranking.Users = rows
	} else {
		ranking.Accounts = rows
	}
	return ranking, nil
}

func mostWasteful(runs []rankedRun, top int) []rankedRun {
	slices.SortFunc(runs, func(a, b rankedRun) int {
		return cmp.Or(cmp.Compare(b.wasted, a.wasted), a.Start.Compare(b.Start), cmp.Compare(a.Job.ID, b.Job.ID))
	})
	return first(runs, top)
}

// first returns the first n items, or all if n is 0.
func first[T any](items []T, n int) []T {
	if n == 0 || n > len(items) {
		return items
	}
	return items[:n]
}

func (s Source) describe(ctx context.Context, ranked []rankedRun) []*Job {
	runs := make([]*record.Summary, len(ranked))
	for i, run := range ranked {
		runs[i] = run.Summary
	}
	outcomes := s.outcomes(ctx, runs)
	jobs := make([]*Job, len(runs))
	for i, run := range runs {
		jobs[i] = newJob(run, s.Store.Earlier(run), outcomes[run])
	}
	return jobs
}
