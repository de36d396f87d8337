package history

import (
	"context"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
)

// outcome is what Slurm says of a run. It is empty if Slurm does not know the run, or did not answer.
type outcome struct {
	state         string
	ended         bool
	maxRSS, total *int64
}

func (s Source) outcomes(ctx context.Context, runs []*record.Summary) map[*record.Summary]outcome {
	outcomes := map[*record.Summary]outcome{}
	for _, run := range runs[:min(len(runs), 20)] {
		rows, _ := slurm.Database{Field: "Comment"}.Rows(ctx, []string{run.Job.ID})
		for _, row := range rows {
			if row.Number == run.Job.Number && row.Submit.Equal(run.Job.Submitted) {
				outcomes[run] = outcome{state: row.State, ended: !row.End.IsZero()}
			}
		}
	}
	return outcomes
}
