package history

import (
	"cmp"
	"slices"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
)

// Array sums up the recorded tasks of a job array.
type Array struct {
	ID string `json:"id"`
	// Tasks counts the tasks that have a record. The next three count some of those.
	Tasks       int `json:"tasks"`
	Running     int `json:"running_tasks"`
	OutOfMemory int `json:"oom_tasks"`
	// Whole counts the tasks that have a suggestion of their own.
	Whole int `json:"suggesting_tasks"`
	// Median and P95 are of the peaks of the tasks that have ended, or of all while none has. Max is always of all.
	Median *int64 `json:"median_peak_bytes"`
	P95    *int64 `json:"p95_peak_bytes"`
	Max    *int64 `json:"max_peak_bytes"`
	// Request has the largest task's request, and a suggestion that covers every task. There is none after an OOM kill.
	report.Request

	// tasks are ordered by peak, highest first.
	tasks []*Job
}

func newArray(id string, tasks []*Job) *Array {
	a := &Array{ID: id, Tasks: len(tasks), tasks: slices.Clone(tasks)}
	slices.SortStableFunc(a.tasks, func(x, y *Job) int { return cmp.Compare(*cmp.Or(y.Peak, new(int64)), *cmp.Or(x.Peak, new(int64))) })
	a.Max, a.Requested, a.PerCPU = a.tasks[0].Peak, a.tasks[0].Requested, a.tasks[0].PerCPU
	var all, ended []int64
	for _, task := range slices.Backward(a.tasks) {
		if task.Running {
			a.Running++
		}
		if task.outOfMemory() {
			a.OutOfMemory++
		}
		if task.SuggestedMem != nil {
			a.Whole++
			a.SuggestedMem, a.SuggestedMemPerCPU = task.SuggestedMem, task.SuggestedMemPerCPU
		}
		if task.Peak != nil {
			all = append(all, *task.Peak)
		}
		if task.Peak != nil && !task.Running {
			ended = append(ended, *task.Peak)
		}
	}
	if len(ended) == 0 {
		ended = all
	}
	a.Median, a.P95 = percentile(ended, 50), percentile(ended, 95)
	if a.OutOfMemory > 0 {
		a.SuggestedMem, a.SuggestedMemPerCPU = nil, nil
	}
	for _, task := range a.tasks {
		a.Cover(task.report)
	}
	return a
}

// percentile returns the lowest of some sorted figures that is at least as high as that percentage of them.
func percentile(sorted []int64, percent int) *int64 {
	if len(sorted) == 0 {
		return nil
	}
	return &sorted[(len(sorted)*percent+99)/100-1]
}
