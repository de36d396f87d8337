package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
)

const (
	// slurmTimeout is how long a report waits for one call of sacct or squeue. The records alone are still an answer.
	slurmTimeout = 10 * time.Second
	// controllerMemory is how long after a run's end the controller is still worth asking. Slurm's MinJobAge is 5 minutes by default.
	controllerMemory = time.Hour
)

// outcome is what Slurm says of a run. It is empty if Slurm does not know the run, or did not answer.
type outcome struct {
	state string
	end   time.Time // zero while the run goes on
	slurm.Usage
}

func (o outcome) ended() bool { return !o.end.IsZero() }

type outcomes map[*record.Summary]outcome

// outcomes asks Slurm's database about some runs, and then asks the controller about the recent ones that are left.
func (s Source) outcomes(ctx context.Context, runs []*record.Summary) outcomes {
	known := outcomes{}
	byCluster := map[string][]*record.Summary{}
	for _, run := range runs {
		byCluster[run.Job.Cluster] = append(byCluster[run.Job.Cluster], run)
	}
	for cluster, runs := range byCluster {
		err := known.ask(ctx, runs, slurm.Database{Cluster: cluster}.Usages)
		if err != nil && !errors.Is(err, slurm.ErrNoDatabase) {
			s.Warn(fmt.Errorf("could not read Slurm's own figures: %w", err))
		}
	}
	recent := slices.DeleteFunc(slices.Clone(runs), func(run *record.Summary) bool {
		return known[run].state != "" || time.Since(run.Updated) > controllerMemory
	})
	// squeue fails for a job that the controller has forgotten, and the summary says when a state is missing.
	_ = known.ask(ctx, recent, func(ctx context.Context, ids []string) ([]slurm.Row, map[slurm.Row]slurm.Usage, error) {
		rows, err := slurm.ListedRows(ctx, ids)
		return rows, nil, err
	})
	return known
}

type query func(ctx context.Context, ids []string) ([]slurm.Row, map[slurm.Row]slurm.Usage, error)

// ask adds what a query says of some runs. It stops at the first call that fails.
func (o outcomes) ask(ctx context.Context, runs []*record.Summary, q query) error {
	for batch := range slices.Chunk(runs, slurm.RowsPerCall) {
		ids := make([]string, len(batch))
		for i, run := range batch {
			ids[i] = run.Job.ID
		}
		call, cancel := context.WithTimeout(ctx, slurmTimeout)
		rows, usages, err := q(call, ids)
		cancel()
		if err != nil {
			return err
		}
		for _, run := range batch {
			if row, found := run.Row(rows); found {
				o[run] = outcome{row.State, row.End, usages[row]}
			}
		}
	}
	return nil
}
