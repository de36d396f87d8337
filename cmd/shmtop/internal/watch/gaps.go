package watch

import (
	"fmt"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
)

// gaps keeps what the samples could not measure.
type gaps struct {
	// unreadNow is who could not be read in the latest sample, and unread is one who could not twice running:
	// any process is closed to us for an instant while it starts a program.
	unreadNow map[int]bool
	unread    *accounting.Missing
	unreadRSS int64  // the largest sum of such processes' maximum RSS, which is public
	remote    string // a program that was seen to start work elsewhere
	failure   error
}

func (g *gaps) add(job accounting.Job) {
	if job.Cgroup != nil && job.Cgroup.Charged != nil { // the charge has every process in it
		return
	}
	unreadNow := map[int]bool{}
	for _, missing := range job.Missing {
		unreadNow[missing.PID] = true
	}
	var unreadRSS int64
	for _, p := range job.Processes {
		if p.Name == "slurmstepd" { // a task that Slurm has yet to start, which may take longer than an instant
			delete(unreadNow, p.PID)
		} else if unreadNow[p.PID] && g.unreadNow[p.PID] && p.HighWater != nil {
			unreadRSS += *p.HighWater
		}
	}
	for _, missing := range job.Missing {
		if unreadNow[missing.PID] && g.unreadNow[missing.PID] {
			g.unread = &missing
		}
	}
	g.unreadNow, g.unreadRSS = unreadNow, max(g.unreadRSS, unreadRSS)
}

// addTo puts the gaps into a report. Its suggestion stays only if they fit in the margin, as a setuid helper does.
func (g *gaps) addTo(r *report.Report) {
	if g.remote != "" {
		r.Missed(OutsideTree(g.remote))
	}
	if g.unread != nil {
		gap := fmt.Sprintf("process %d could not be read (%s)", g.unread.PID, g.unread.Reason)
		if r.Sampled != nil && g.unreadRSS <= report.Margin(*r.Sampled) {
			r.AddGap(gap)
		} else {
			r.Missed(gap)
		}
	}
	if g.failure != nil {
		r.AddGap("a sample failed: " + g.failure.Error())
	}
	if r.Bytes == nil && r.Complete {
		r.AddGap("the command ended before it could be measured")
	}
}

// OutsideTree describes the gap that a client such as ssh leaves.
func OutsideTree(client string) string {
	if client == "srun" {
		return "srun ran work outside this process tree; use shmtop run in a batch script, or: srun ... shmtop run -- PROGRAM"
	}
	return fmt.Sprintf("%[1]s ran work outside this process tree; measure it there: %[1]s ... shmtop run -- PROGRAM", client)
}
