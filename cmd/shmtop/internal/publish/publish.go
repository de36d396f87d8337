// Package publish copies the figures of finished jobs from their records into a field of Slurm's database.
//
// It keeps no state. A job is published if its field holds the figures, so a run that fails or never happens leaves its
// jobs to the next.
package publish

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
)

// maxUnseen is how much shorter than its run a record may be at either end.
const maxUnseen = 10 * time.Second

var (
	errNoRow      = errors.New("the database has no such run")
	errSuperseded = errors.New("it is an earlier run with that number, and sacctmgr changes only the latest")
	errAmbiguous  = errors.New("sacctmgr would also change an earlier job with the same id")
	errNotEnded   = errors.New("the database does not yet have its end")
	errPartial    = errors.New("the record lacks the controller's description, and covers only part of the run")
)

// Options says what to publish, and where.
type Options struct {
	Store *record.Store
	// Since leaves out the jobs that ended before it.
	Since  time.Time
	Field  slurm.Field
	DryRun bool
	// Out gets a line for each job and the totals. Notes gets the jobs that were left out.
	Out, Notes io.Writer
}

type publisher struct {
	Options
	keepsCase          bool
	written, unchanged int
	// leftOut has the ids of the jobs that were not published, by reason.
	leftOut map[string][]string
}

// Run publishes the finished jobs of a store. It calls sacct once for every [slurm.RowsPerCall] jobs.
func Run(ctx context.Context, options Options) error {
	keepsCase, err := slurm.KeepsCase(ctx)
	if err != nil {
		return err
	}
	p := &publisher{Options: options, keepsCase: keepsCase, leftOut: map[string][]string{}}
	batches := map[string][]*record.Summary{}
	failures := map[string]error{} // a cluster that fails is not tried again, and does not stop the others
	flush := func(cluster string) {
		if failures[cluster] == nil {
			failures[cluster] = p.publish(ctx, slurm.Database{Cluster: cluster, Field: p.Field}, batches[cluster])
		}
		delete(batches, cluster)
	}
	err = p.Store.Each(record.Query{Since: p.Since}, func(run *record.Summary) {
		if run.Running {
			return
		}
		cluster := run.Job.Cluster
		batches[cluster] = append(batches[cluster], run)
		if len(batches[cluster]) == slurm.RowsPerCall {
			flush(cluster)
		}
	})
	if err != nil {
		return err
	}
	for _, cluster := range slices.Sorted(maps.Keys(batches)) {
		flush(cluster)
	}
	p.printLeftOut()
	// The totals would not count the jobs that a failure kept from being looked at.
	if err := errors.Join(slices.Collect(maps.Values(failures))...); err != nil {
		return err
	}
	return p.printTotals()
}

// publish reads the field of some runs, and writes it for those where it changes.
func (p *publisher) publish(ctx context.Context, database slurm.Database, runs []*record.Summary) error {
	slices.SortFunc(runs, func(a, b *record.Summary) int { return a.Start.Compare(b.Start) })
	ids := make([]string, len(runs))
	for i, run := range runs {
		ids[i] = run.Job.ID
	}
	rows, err := database.Rows(ctx, ids)
	if err != nil {
		return err
	}
	var changes []slurm.Change
	for _, run := range runs {
		row, err := writableRow(rows, run)
		if err != nil {
			p.leaveOut(run, err)
			continue
		}
		text, err := slurm.WithFigures(row.Text, p.note(run, row.State), p.keepsCase)
		switch {
		case err != nil:
			p.leaveOut(run, fmt.Errorf("%w; choose another with --field", err))
		case text == row.Text:
			p.unchanged++
		default:
			changes = append(changes, slurm.Change{ID: row.ID, Text: text})
		}
	}
	return p.write(ctx, database, changes)
}

// note returns the figures of a run that has ended in one of Slurm's states. They are those that shmtop report gives.
func (p *publisher) note(run *record.Summary, state string) string {
	run.Report.MarkState(state)
	// A job that restarts from a checkpoint may have needed most in its first run.
	for _, before := range p.Store.Earlier(run) {
		run.Report.Cover(before.Report)
	}
	return run.Report.Note()
}

func (p *publisher) write(ctx context.Context, database slurm.Database, changes []slurm.Change) error {
	for some := range slices.Chunk(changes, slurm.ChangesPerCall) {
		if !p.DryRun {
			if err := database.Write(ctx, some); err != nil {
				return fmt.Errorf("writing %s: %w", p.Field, err)
			}
		}
		p.written += len(some)
		for _, change := range some {
			fmt.Fprintln(p.Out, change.ID, change.Text) // printTotals reports a broken output
		}
	}
	return nil
}

// writableRow returns the database's row for a run, if sacctmgr can change that row and no other.
func writableRow(rows []slurm.Row, run *record.Summary) (slurm.Row, error) {
	own, found := run.Row(rows)
	if !found {
		return own, errNoRow
	}
	changed := slurm.Changed(rows, own.ID)
	switch {
	case !slices.Contains(changed, own):
		return own, errSuperseded
	case len(changed) > 1:
		return own, errAmbiguous
	case own.End.IsZero():
		return own, errNotEnded
	case run.Job.Submitted.IsZero() && (run.Start.Sub(own.Start) > maxUnseen || own.End.Sub(run.Updated) > maxUnseen):
		// Without the controller's description, the rest of the job may be in other records, with a higher peak.
		return own, errPartial
	}
	return own, nil
}

func (p *publisher) leaveOut(run *record.Summary, reason error) {
	p.leftOut[reason.Error()] = append(p.leftOut[reason.Error()], run.Job.ID)
}

func (p *publisher) printLeftOut() {
	for _, reason := range slices.Sorted(maps.Keys(p.leftOut)) {
		fmt.Fprintf(p.Notes, "shmtop: left out %s: %s\n", show.Abridge(p.leftOut[reason]), reason)
	}
}

func (p *publisher) printTotals() error {
	leftOut := 0
	for _, ids := range p.leftOut {
		leftOut += len(ids)
	}
	verb := "written"
	if p.DryRun {
		verb = "to write"
	}
	_, err := fmt.Fprintf(p.Out, "%s: %d %s, %d up to date, %d left out\n", p.Field, p.written, verb, p.unchanged, leftOut)
	return err
}
