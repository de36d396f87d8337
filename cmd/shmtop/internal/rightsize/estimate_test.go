package rightsize

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/oom"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

var submitted = time.Unix(1_800_000_000, 0)

// task returns a run of array 7 on four CPUs, whose suggestion is a fifth above its peak.
func task(index int, mebibytes int64) *record.Summary {
	r := &report.Report{}
	r.Bytes = new(mebibytes * size.MiB)
	r.SuggestedMem = new(report.Mebibytes(mebibytes * 6 / 5))
	r.SuggestedMemPerCPU = new(*r.SuggestedMem / 4)
	return &record.Summary{Job: record.Job{ID: fmt.Sprint("7_", index), UID: 1000, Submitted: submitted}, Report: r}
}

// completed returns the history of an array of 100 tasks, of which the first have completed with these peaks.
func completed(peaks ...int64) history {
	h := history{states: map[string]string{}, pending: []int{50, 100}}
	for i, peak := range peaks {
		h.add(task(i+1, peak), "COMPLETED")
	}
	return h
}

func (h *history) add(run *record.Summary, state string) {
	h.runs = append(h.runs, run)
	h.setState(run.Job.ID, state)
}

func TestEstimate(t *testing.T) {
	for _, c := range []struct {
		name   string
		peaks  []int64
		change func(*history)
		want   string
	}{
		{"alike", []int64{1000, 1100, 1050}, nil, "--mem=1320M"},
		{"a spread beyond the margin is added", []int64{1000, 1500, 1100}, nil, "--mem=2000M"},
		{"small tasks may differ by the least margin", []int64{10, 25, 10}, nil, "--mem=30M"},
		{"too few", []int64{1000, 1000}, nil, "too few tasks have finished: 2 completed tasks"},
		{"too different", []int64{1000, 1510, 1000}, nil, "differ too much: 7_1 needed"},
		{"rising with the index", []int64{1000, 1050, 1100}, nil, "so task 100 may need 5.8"},
		{"rising within the error", []int64{1000, 1010, 1020}, nil, "--mem=1224M"},
		{"rising, with one task to go", []int64{1000, 1050, 1100}, func(h *history) { h.pending = []int{4} }, "--mem=1320M"},
		{"falling", []int64{1100, 1050, 1000}, nil, "--mem=1320M"},
		{"falling, with an earlier task pending", []int64{1400, 1200, 1000}, func(h *history) { h.pending = []int{0, 4} }, "so task 0 may"},
		{"a failed task", []int64{10, 10}, func(h *history) { h.add(task(3, 10), "FAILED") }, "too few"},
		{"a forgotten task", []int64{10, 10, 10}, func(h *history) { delete(h.states, "7_1") }, "says how 1 other task ended"},
		{"measured in part", []int64{10, 10, 10}, func(h *history) { h.runs[0].Report.SuggestedMem = nil }, "too few"},
		{"two runs of one task", []int64{10, 10}, func(h *history) { h.add(task(2, 10), "COMPLETED") }, "too few"},
		{"a small running task", []int64{1000, 1000, 1000}, func(h *history) { h.add(task(4, 5), "RUNNING") }, "--mem=1200M"},
		{"a large running task", []int64{1000, 1000, 1000}, func(h *history) { h.add(task(4, 1150), "RUNNING") }, "7_4 has not completed"},
		{"Slurm saw an OOM kill", []int64{10, 10, 10}, func(h *history) { h.setState("7_9", "OUT_OF_MEMORY") }, "7_9 was killed"},
		{"the recorder saw an OOM kill", []int64{10, 10, 10, 10}, func(h *history) { h.runs[3].Report.OOM = &oom.Event{} }, "7_4 was killed"},
	} {
		h := completed(c.peaks...)
		if c.change != nil {
			c.change(&h)
		}
		needed, err := estimate(h, 3, false)
		got := needed.memory.String()
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestEstimatePerCPU(t *testing.T) {
	needed, err := estimate(completed(1000, 1500, 1100), 3, true)
	if got := needed.memory.String(); err != nil || got != "--mem-per-cpu=500M" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestEvidenceLeavesOutEarlierJobsWithTheNumber(t *testing.T) {
	earlier, foreign, requeued := task(1, 10), task(2, 10), task(3, 10)
	earlier.Job.Submitted = submitted.Add(-time.Hour)
	foreign.Job.UID++
	requeued.Job.Submitted, requeued.Job.Restarts = submitted.Add(time.Hour), 1
	rows := []slurm.Row{
		{ID: "7_1", State: "OUT_OF_MEMORY", Submit: earlier.Job.Submitted},
		{ID: "7_3", State: "RUNNING", Submit: requeued.Job.Submitted},
		{ID: "7_4", State: "COMPLETED", Submit: submitted},
	}
	tasks := []slurm.Tasks{
		{Indexes: []int{3}, UID: 1000, State: "FAILED", Submit: requeued.Job.Submitted},
		{Indexes: []int{5}, UID: 1000, State: "PENDING", Submit: submitted},
	}
	h := evidence("7", tasks, rows, []*record.Summary{earlier, foreign, requeued, task(4, 10)})
	if len(h.runs) != 2 || h.runs[0] != requeued || h.outOfMemory != "" || fmt.Sprint(h.states) != "map[7_3:FAILED 7_4:COMPLETED 7_5:PENDING]" {
		t.Errorf("got %+v", h)
	}
}

func TestPendingRequest(t *testing.T) {
	tasks := func(state string, mebibytes int64, indexes ...int) slurm.Tasks {
		return slurm.Tasks{Indexes: indexes, State: state, Memory: slurm.Memory{Mebibytes: mebibytes}}
	}
	for want, listed := range map[string][]slurm.Tasks{
		"[2 3 5] --mem=100M <nil>": {tasks("RUNNING", 900, 1), tasks("PENDING", 100, 2, 3), tasks("PENDING", 100, 5)},
		"may not be alike":         {tasks("PENDING", 100, 2), tasks("PENDING", 200, 3)},
		"no task is pending":       {tasks("RUNNING", 100, 1)},
		"--mem-per-gpu":            {{Indexes: []int{1}, State: "PENDING", PerGPU: true}},
	} {
		if got := fmt.Sprintln(pendingRequest(listed)); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
