package record

import (
	"cmp"
	"slices"
	"time"
)

// clockSlack is how far apart two nodes may see the same moment, and how far apart Slurm may date the parts of one submission.
const clockSlack = 10 * time.Second

// summarize groups records into runs, and returns those ordered by id and then by start.
func summarize(records []*Record, now time.Time) []*Summary {
	// The records that the controller has described come first, so that the others can join their runs.
	slices.SortFunc(records, func(a, b *Record) int {
		return cmp.Or(trueFirst(a.described(), b.described()), a.Start.Compare(b.Start), b.Updated.Compare(a.Updated), trueFirst(!a.Running, !b.Running))
	})
	var runs []*Summary
	byNumber := map[string][]*Summary{}
	for _, r := range records {
		candidates := byNumber[r.Job.Number]
		if i := slices.IndexFunc(candidates, r.belongsTo); i >= 0 {
			candidates[i].add(r)
			continue
		}
		run := &Summary{Job: r.Job, Start: r.Start, Updated: r.Updated, Records: []*Record{r}}
		runs = append(runs, run)
		byNumber[r.Job.Number] = append(candidates, run)
	}
	for _, run := range runs {
		run.merge(now)
	}
	slices.SortFunc(runs, func(a, b *Summary) int { return cmp.Or(compareIDs(a.Job.ID, b.Job.ID), a.Start.Compare(b.Start)) })
	return runs
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// compareIDs orders ids by their numbers, so that 9 comes before 10, and 4_9 before 4_10.
func compareIDs(a, b string) int {
	return cmp.Or(compareNumbered(Leader(a), Leader(b)), compareNumbered(a, b))
}

// compareNumbered puts n9 before n10.
func compareNumbered(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

// described reports whether the controller has told the recorder about the job.
func (r *Record) described() bool { return !r.Job.Submitted.IsZero() }

// belongsTo reports whether a record is of a run with the same job number. Without the controller's description, it is if they
// overlap in time.
func (r *Record) belongsTo(run *Summary) bool {
	if r.Job.UID != run.Job.UID {
		return false
	}
	if r.described() { // not by Restarts, which rises while the nodes are still ending a run that was requeued
		return r.Job.Submitted.Equal(run.Job.Submitted) && r.Job.Cluster == run.Job.Cluster
	}
	return r.Start.Before(run.Updated.Add(clockSlack)) && run.Start.Before(r.Updated.Add(clockSlack))
}

// add adds a record to a run, unless it is the older copy that an interrupted save has left.
func (s *Summary) add(r *Record) {
	if slices.ContainsFunc(s.Records, func(other *Record) bool { return other.Node == r.Node && other.Start.Equal(r.Start) }) {
		return
	}
	s.Records = append(s.Records, r)
	if r.Start.Before(s.Start) {
		s.Start = r.Start
	}
	if r.Updated.After(s.Updated) {
		s.Updated = r.Updated
	}
}

// Latest takes what [Store.Job] returned, and keeps the last job that had the number. Of each of its tasks or components, it keeps
// the last run.
func Latest(runs []*Summary) []*Summary {
	if len(runs) == 0 {
		return nil
	}
	newest := slices.MaxFunc(runs, func(a, b *Summary) int { return a.Start.Compare(b.Start) })
	// Slurm dates a job anew when it is requeued, so only first runs tell when the job was submitted.
	var submitted time.Time
	for _, run := range runs {
		if run.Job.Restarts == 0 && run.Job.Cluster == newest.Job.Cluster && run.Job.Submitted.After(submitted) {
			submitted = run.Job.Submitted
		}
	}
	var latest []*Summary
	for i, run := range runs {
		rerun := i+1 < len(runs) && runs[i+1].Job.ID == run.Job.ID
		otherCluster := run.Job.Cluster != "" && newest.Job.Cluster != "" && run.Job.Cluster != newest.Job.Cluster
		// The controller's date comes first, since a node's clock may lag.
		earlierJob := run.Job.UID != newest.Job.UID || cmp.Or(run.Job.Submitted, run.Start).Add(clockSlack).Before(submitted)
		if run == newest || !rerun && !otherCluster && !earlierJob {
			latest = append(latest, run)
		}
	}
	return latest
}

// Earlier takes what [Store.Job] returned, and returns the runs that one of them had before it was requeued.
func Earlier(runs []*Summary, run *Summary) []*Summary {
	last := slices.Index(runs, run)
	first := last
	for ; first > 0; first-- {
		before, after := runs[first-1].Job, runs[first].Job
		// A run that was described while it was being requeued has the next run's count.
		if before.ID != after.ID || before.UID != after.UID || after.Restarts == 0 || before.Restarts > after.Restarts {
			break
		}
	}
	return runs[first:last]
}
