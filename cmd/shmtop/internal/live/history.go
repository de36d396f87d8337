package live

import (
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
)

const (
	historyLength = 300 // samples; a graph shows as many as it has columns
	unknownNeed   = -1
)

// history holds the need of each job in the latest samples.
type history struct {
	times []time.Time
	jobs  map[string]series
}

// series is one job's history, oldest first.
type series struct {
	needs []int64
	times []time.Time // as long as needs; the array is shared between jobs
}

// record adds a report, and forgets the jobs that are not in it, except for kept, which may be nil.
func (h *history) record(report *accounting.Report, kept *accounting.Job) {
	h.times = append(last(h.times, historyLength-1), report.Time)
	jobs := make(map[string]series, len(report.Jobs))
	if kept != nil {
		jobs[kept.ID] = h.jobs[kept.ID]
	}
	for i := range report.Jobs {
		job := &report.Jobs[i]
		past, bytes := h.jobs[job.ID], int64(unknownNeed)
		if known := need(job).bytes; known != nil {
			bytes = *known
		}
		// A kept job that reappears has missed some samples, so its history starts again.
		if len(past.times) > 0 && !past.times[len(past.times)-1].Equal(h.times[len(h.times)-2]) {
			past = series{}
		}
		needs := append(last(past.needs, historyLength-1), bytes)
		jobs[job.ID] = series{needs, last(h.times, len(needs))}
	}
	h.jobs = jobs
}

// plot resamples the latest needs into at most width columns, each covering at least step. Samples are placed by their
// times, because the interval between them varies. A column holds its largest sample, or else repeats the previous one.
func (s series) plot(width int, step time.Duration) (columns []int64, covered time.Duration) {
	needs, times := last(s.needs, width), last(s.times, width)
	covered = times[len(times)-1].Sub(times[0])
	step = max(step, covered/time.Duration(max(width-1, 1)), 1)
	for i, bytes := range needs {
		at := clamp(int((times[i].Sub(times[0])+step/2)/step), 0, width-1)
		for len(columns) < at {
			columns = append(columns, needs[i-1])
		}
		if at == len(columns) {
			columns = append(columns, bytes)
		}
		columns[at] = max(columns[at], bytes)
	}
	return columns, covered
}

// last returns up to n elements from the end.
func last[T any](all []T, n int) []T { return all[max(len(all)-n, 0):] }
