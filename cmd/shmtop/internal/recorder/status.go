package recorder

import (
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
)

// Status is what a recorder knows at one moment.
type Status struct {
	// Jobs are the jobs that have a cgroup, by number. Where one host is several nodes, each figure is that of the highest node.
	Jobs map[string]JobStatus
	// OOMKills counts the kills in all jobs since the recorder started.
	OOMKills int64
	// Saves is nil without a store.
	Saves *SaveStatus
}

// JobStatus describes a running job. Its figures are in bytes, and 0 if they are not known.
type JobStatus struct {
	record.Job
	Requested, Peak int64
}

// SaveStatus says how saving goes.
type SaveStatus struct {
	// Unsaved records wait to be saved, the oldest since Delay ago.
	Unsaved int
	Delay   time.Duration
	// Failures counts the attempts to save that failed, and Dropped the records that were given up because too many waited.
	Failures, Dropped int64
}

// Status may be called from any goroutine. It waits for neither the store nor the controller.
func (r *Recorder) Status() Status {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	status := Status{Jobs: map[string]JobStatus{}, OOMKills: r.oomKills}
	for _, run := range r.runs.active {
		// A job's labels would change when the controller answers, which it normally does at once.
		if run.live == nil || !run.described && time.Since(run.start) < describeTimeout {
			continue
		}
		other := status.Jobs[run.job.Number]
		status.Jobs[run.job.Number] = JobStatus{
			Job: run.job, Requested: max(other.Requested, run.state.Bytes), Peak: max(other.Peak, orZero(run.peakSoFar().Bytes)),
		}
	}
	if r.saver != nil {
		status.Saves = new(r.saver.status())
		status.Saves.Delay = r.saver.delay(time.Now())
	}
	return status
}
