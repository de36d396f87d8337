package rightsize

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// maxSpreadPercent is how far the highest peak may be above the lowest.
	maxSpreadPercent = 50
	// minCorrelation is how closely the peaks must follow the tasks' indexes to count as a trend.
	minCorrelation = 0.9
	// Peaks that differ by less than noisePercent, or by less than noiseBytes, are equal within the error of a measurement.
	noisePercent = 3
	noiseBytes   = 8 * size.MiB
)

// history is what is known of the tasks that have started.
type history struct {
	// runs are ordered by id and then by start.
	runs []*record.Summary
	// states has Slurm's state for the last run of each task that Slurm remembers.
	states map[string]string
	// outOfMemory is the id of a task that Slurm says was killed for memory, in any of its runs.
	outOfMemory string
	// pending has the indexes of the tasks that have yet to start.
	pending []int
}

func (h *history) setState(id, state string) {
	h.states[id] = state
	if state == report.StateOutOfMemory {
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
	forgotten := 0
	for i, run := range h.runs {
		if run.Report.OOM != nil {
			h.setState(run.Job.ID, report.StateOutOfMemory)
		}
		requeued := i+1 < len(h.runs) && h.runs[i+1].Job.ID == run.Job.ID
		// A record does not say how its task ended, and a task that failed early needed too little to be a guide.
		state, known := h.states[run.Job.ID]
		if !known && !requeued {
			forgotten++
		}
		switch {
		case run.Report.Bytes == nil:
		case !requeued && state == report.StateCompleted && suggestion(run, perCPU) != nil:
			completed = append(completed, run)
		default:
			others = append(others, run)
		}
	}
	if h.outOfMemory != "" {
		return need{}, fmt.Errorf("task %s was killed for lack of memory, so the tasks may need more than was seen", h.outOfMemory)
	}
	if len(completed) < minFinished {
		return need{}, tooFew(len(completed), minFinished, forgotten)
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
	if spread > max(n.highest/100*noisePercent, noiseBytes) {
		index, expected := extrapolate(completed, h.pending)
		if expected > n.highest+margin/2 {
			return need{}, fmt.Errorf("its tasks differ too much: their need follows their index, from %s for %s to %s for %s, so task %d may need %s",
				size.Format(n.lowest), lowest.Job.ID, size.Format(n.highest), highest.Job.ID, index, size.Format(expected))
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

// extrapolate fits a line to the peaks of some tasks by their index. It returns the pending task for which the line is highest,
// and the line's value there. That value is 0 if the peaks follow no line.
func extrapolate(completed []*record.Summary, pending []int) (index int, bytes int64) {
	var meanX, meanY float64
	for _, run := range completed {
		meanX += indexOf(run) / float64(len(completed))
		meanY += float64(*run.Report.Bytes) / float64(len(completed))
	}
	var xx, xy, yy float64
	for _, run := range completed {
		x, y := indexOf(run)-meanX, float64(*run.Report.Bytes)-meanY
		xx, xy, yy = xx+x*x, xy+x*y, yy+y*y
	}
	if math.Abs(xy) <= minCorrelation*math.Sqrt(xx*yy) {
		return 0, 0
	}
	index = slices.Max(pending)
	if xy < 0 {
		index = slices.Min(pending)
	}
	return index, int64(meanY + xy/xx*(float64(index)-meanX))
}

func indexOf(task *record.Summary) float64 {
	_, digits, _ := strings.Cut(task.Job.ID, "_")
	index, _ := strconv.ParseFloat(digits, 64) // the store has checked the id
	return index
}

func suggestion(run *record.Summary, perCPU bool) *report.Mebibytes {
	if perCPU && run.Report.SuggestedMem != nil {
		return run.Report.SuggestedMemPerCPU
	}
	return run.Report.SuggestedMem
}

func byPeak(a, b *record.Summary) int { return cmp.Compare(*a.Report.Bytes, *b.Report.Bytes) }

func tooFew(completed, wanted, forgotten int) error {
	err := fmt.Errorf("too few tasks have finished: %s measured in full, and --min-finished is %d", count(completed, "completed"), wanted)
	if forgotten > 0 {
		return fmt.Errorf("%w; neither scontrol nor sacct says how %s ended", err, count(forgotten, "other"))
	}
	return err
}

func tooDifferent(low, high *record.Summary, verb string) error {
	return fmt.Errorf("its tasks differ too much: %s needed %s, and %s %s %s",
		low.Job.ID, size.Format(*low.Report.Bytes), high.Job.ID, verb, size.Format(*high.Report.Bytes))
}
