// Package rightsize lowers the memory request of an array's pending tasks to what its finished tasks needed.
package rightsize

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Options says which array to change, and on what evidence.
type Options struct {
	Store *record.Store
	Array string
	// MinFinished is how many tasks must have completed. It is at least 1.
	MinFinished int
	DryRun      bool
	Out         io.Writer
}

// Run changes the request, or returns the reason why it does not.
func Run(ctx context.Context, o Options) error {
	tasks, err := slurm.ArrayTasks(ctx, o.Array)
	if err != nil {
		return err
	}
	if err := o.lower(ctx, tasks); err != nil {
		return fmt.Errorf("array %s: %w", o.Array, err)
	}
	return nil
}

func (o Options) lower(ctx context.Context, tasks []slurm.Tasks) error {
	pending, asked, err := pendingRequest(tasks)
	if err != nil {
		return err
	}
	if caller := os.Geteuid(); caller != 0 && caller != tasks[0].UID && !o.DryRun {
		return fmt.Errorf("it belongs to uid %d, and only its owner or root may change it", tasks[0].UID)
	}
	runs, err := o.Store.Job(o.Array)
	if errors.Is(err, record.ErrNoRecord) {
		return fmt.Errorf("too few tasks have finished: there is %w", err)
	}
	if err != nil {
		return err
	}
	// The database remembers the tasks that the controller has forgotten. A site need not have one.
	rows, _ := slurm.Database{}.Rows(ctx, []string{o.Array})
	h := evidence(o.Array, tasks, rows, runs)
	h.pending = pending
	needed, err := estimate(h, o.MinFinished, asked.PerCPU)
	if err != nil {
		return err
	}
	fmt.Fprintf(o.Out, "Array %s: %s needed %s to %s\n",
		o.Array, count(needed.tasks, "completed"), size.Format(needed.lowest), size.Format(needed.highest))
	switch {
	case asked.Mebibytes > 0 && needed.memory.Mebibytes >= asked.Mebibytes:
		// A higher request may fit on no node, so raising it is left to the owner.
		_, err = fmt.Fprintf(o.Out, "Left %s at %s, since the suggestion is %s\n", count(len(pending), "pending"), asked, needed.memory)
	case o.DryRun:
		_, err = fmt.Fprintf(o.Out, "Would change %s from %s to %s\n", count(len(pending), "pending"), asked, needed.memory)
	default:
		err = o.change(ctx, pending, asked, needed.memory)
	}
	return err
}

func (o Options) change(ctx context.Context, pending []int, from, to slurm.Memory) error {
	exception := ""
	if refusal := slurm.SetMemory(ctx, o.Array, pending, to); refusal != nil {
		// Slurm refuses the tasks that have started since they were listed, and changes the others.
		tasks, err := slurm.ArrayTasks(ctx, o.Array)
		if err != nil {
			return refusal
		}
		if _, now, err := pendingRequest(tasks); err != nil || now != to {
			return refusal
		}
		exception = ", except those that started meanwhile"
	}
	_, err := fmt.Fprintf(o.Out, "Changed %s from %s to %s%s\n", count(len(pending), "pending"), from, to, exception)
	return err
}

// pendingRequest returns the indexes of the pending tasks, and the request that they all have.
func pendingRequest(tasks []slurm.Tasks) (indexes []int, asked slurm.Memory, err error) {
	for _, t := range tasks {
		switch {
		case t.State != "PENDING":
			continue
		case t.PerGPU:
			return nil, asked, errors.New("it asks with --mem-per-gpu, and only --mem and --mem-per-cpu can be changed")
		case indexes != nil && t.Memory != asked:
			return nil, asked, fmt.Errorf("some pending tasks ask for %s and others for %s, so they may not be alike", asked, t.Memory)
		}
		indexes, asked = append(indexes, t.Indexes...), t.Memory
	}
	if indexes == nil {
		return nil, asked, errors.New("no task is pending")
	}
	return indexes, asked, nil
}

// evidence gathers what is known of the array's tasks. It leaves out earlier jobs with the array's number.
func evidence(array string, tasks []slurm.Tasks, rows []slurm.Row, runs []*record.Summary) history {
	// Slurm dates a task anew when it is requeued, so the earliest date is the array's.
	first := slices.MinFunc(tasks, func(a, b slurm.Tasks) int { return a.Submit.Compare(b.Submit) })
	h := history{states: map[string]string{}}
	for _, run := range runs {
		requeued := run.Job.Restarts > 0 && run.Job.Submitted.After(first.Submit)
		if run.Job.UID == first.UID && (run.Job.Submitted.Equal(first.Submit) || requeued) {
			h.runs = append(h.runs, run)
		}
	}
	for _, row := range rows {
		if !row.Submit.Before(first.Submit) {
			h.setState(row.ID, row.State)
		}
	}
	for _, t := range tasks {
		for _, index := range t.Indexes {
			h.setState(fmt.Sprintf("%s_%d", array, index), t.State)
		}
	}
	return h
}

// count returns a phrase such as "3 pending tasks".
func count(tasks int, adjective string) string {
	if tasks == 1 {
		return "1 " + adjective + " task"
	}
	return fmt.Sprintf("%d %s tasks", tasks, adjective)
}
