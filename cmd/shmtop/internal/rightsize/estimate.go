package rightsize

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// maxSpreadPercent is how far the highest peak may be above the lowest.
const maxSpreadPercent = 50

// history is what is known of the tasks that have started.
type history struct {
	// runs are ordered by id and then by start.
	runs []*record.Summary
	// states has Slurm's state for the last run of each task that Slurm remembers.
	states map[string]string
	// outOfMemory is the id of a task that Slurm says was killed for memory, in any of its runs.
	outOfMemory string
}

func (h *history) setState(id, state string) {
	h.states[id] = state
	if state == "OUT_OF_MEMORY" {
		h.outOfMemory = cmp.Or(h.outOfMemory, id)
	}
}

// need is what the completed tasks needed, and a request that covers them.
type need struct {
	tasks           int
	lowest, highest int64
	memory          slurm.Memory
}

// estimate returns the request for the pending tasks, or the reason why the other tasks are no guide to it.
func estimate(h history, minFinished int, perCPU bool) (need, error) {
	var completed, others []*record.Summary
	for i, run := range h.runs {
		if run.Report.OOM != nil {
			h.setState(run.Job.ID, "OUT_OF_MEMORY")
		}
		requeued := i+1 < len(h.runs) && h.runs[i+1].Job.ID == run.Job.ID
		switch {
		case run.Report.Bytes == nil:
		case !requeued && cmp.Or(h.states[run.Job.ID], "COMPLETED") == "COMPLETED" && suggestion(run, perCPU) != nil:
			completed = append(completed, run)
		default:
			others = append(others, run)
		}
	}
	if h.outOfMemory != "" {
		return need{}, fmt.Errorf("task %s was killed for lack of memory, so the tasks may need more than was seen", h.outOfMemory)
	}
	if len(completed) < minFinished {
		return need{}, fmt.Errorf("too few tasks have finished: %s measured in full, and --min-finished is %d",
			count(len(completed), "completed"), minFinished)
	}
	lowest, highest := slices.MinFunc(completed, byPeak), slices.MaxFunc(completed, byPeak)
	n := need{tasks: len(completed), lowest: *lowest.Report.Bytes, highest: *highest.Report.Bytes}
	spread, margin := n.highest-n.lowest, report.Margin(n.highest)
	if spread > max(n.lowest/100*maxSpreadPercent, margin) {
		return need{}, tooDifferent(lowest, highest, "needed")
	}
	// The first tasks to complete are often the smallest.
	for _, run := range others {
		if *run.Report.Bytes > n.highest+margin/2 {
			return need{}, tooDifferent(highest, run, "has not completed but reached")
		}
	}
	// The next task may be as far above the highest as the lowest is below it. The suggestion's margin covers part of that.
	extra := float64(max(spread-margin, 0)) / size.MiB
	n.memory.PerCPU = perCPU
	for _, run := range completed {
		suggested := float64(*suggestion(run, perCPU))
		share := suggested / float64(*run.Report.SuggestedMem)
		n.memory.Mebibytes = max(n.memory.Mebibytes, int64(suggested+extra*share))
	}
	return n, nil
}

func suggestion(run *record.Summary, perCPU bool) *report.Mebibytes {
	if perCPU && run.Report.SuggestedMem != nil {
		return run.Report.SuggestedMemPerCPU
	}
	return run.Report.SuggestedMem
}

func byPeak(a, b *record.Summary) int { return cmp.Compare(*a.Report.Bytes, *b.Report.Bytes) }

func tooDifferent(low, high *record.Summary, verb string) error {
	return fmt.Errorf("its tasks differ too much: %s needed %s, and %s %s %s",
		low.Job.ID, size.Format(*low.Report.Bytes), high.Job.ID, verb, size.Format(*high.Report.Bytes))
}
