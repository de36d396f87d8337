package watch

import (
	"fmt"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
)

// gaps records what the samples could not measure.
type gaps struct {
	// unreadNow holds the pids that could not be read in the latest sample. unread is a process that could not be read
	// in two samples in a row. One failure means nothing, because every process is unreadable for an instant during
	// exec.
	unreadNow map[int]bool
	unread    *accounting.Missing
	unreadRSS int64  // the largest sum of such processes' VmHWM, which any user can read
	remote    string // a program that was seen to start work elsewhere
	failure   error
}

func (g *gaps) add(job accounting.Job) {
	if job.Cgroup != nil && job.Cgroup.Charged != nil { // the cgroup's charge includes unreadable processes
		return
	}
	unreadNow := map[int]bool{}
	for _, missing := range job.Missing {
		unreadNow[missing.PID] = true
	}
	var unreadRSS int64
	for _, p := range job.Processes {
		// This is a task that Slurm has yet to start. It can stay unreadable for several samples.
		if p.Name == "slurmstepd" {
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
	g.unreadNow = unreadNow
	g.unreadRSS = max(g.unreadRSS, unreadRSS)
}

// addTo adds the gaps to a report. The report keeps its suggestion only if the unreadable processes fit in the
// suggestion's margin, as a small setuid helper does.
func (g *gaps) addTo(r *report.Report) {
	if g.remote != "" {
		r.AddLargeGap(OutsideTree(g.remote))
	}
	if g.unread != nil {
		gap := fmt.Sprintf("process %d could not be read (%s)", g.unread.PID, g.unread.Reason)
		if r.Sampled != nil && g.unreadRSS <= report.Margin(*r.Sampled) {
			r.AddGap(gap)
		} else {
			r.AddLargeGap(gap)
		}
	}
	if g.failure != nil {
		r.AddGap("a sample failed: " + g.failure.Error())
	}
	if r.Bytes == nil && r.Complete {
		r.AddGap("the command ended before it could be measured")
	}
}

// OutsideTree describes the gap that a remote launcher, srun or ssh, leaves in a report.
func OutsideTree(client string) string {
	if client == "srun" {
		return "srun ran work outside this process tree; use shmtop run in a batch script, or: srun ... shmtop run -- PROGRAM"
	}
	return fmt.Sprintf("%[1]s ran work outside this process tree; measure it there: %[1]s ... shmtop run -- PROGRAM", client)
}
