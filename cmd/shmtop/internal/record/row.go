package record

import (
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
)

// Row finds the run among rows of Slurm's database, which are in the order of submission.
//
// It goes by the time of submission, which Slurm sets anew at a requeue. A record lacks that time if the controller did not
// answer, and a resize changes it. The row is then the latest one during which the run was seen.
func (s *Summary) Row(rows []slurm.Row) (own slurm.Row, found bool) {
	// The recorder notices an end late, and by then the next run of a requeued job may have started.
	const noticeDelay = 2 * time.Second
	seenUntil := s.Updated.Add(-min(noticeDelay, s.Updated.Sub(s.Start)/2))
	byTime := s.Job.Submitted.IsZero()
	for _, row := range rows {
		if row.Number != s.Job.Number || row.UID != s.Job.UID {
			continue
		}
		// Slurm rounds its times down to seconds.
		overlaps := !row.Start.IsZero() && !row.Start.After(seenUntil) && (row.End.IsZero() || s.Start.Before(row.End.Add(time.Second)))
		if row.Submit.Equal(s.Job.Submitted) || byTime && overlaps {
			own, found = row, true
			byTime = byTime || row.State == "RESIZING"
		}
	}
	return own, found
}
