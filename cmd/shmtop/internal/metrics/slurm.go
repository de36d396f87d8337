package metrics

import (
	"strings"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/recorder"
)

var (
	// Other Slurm exporters call a job's number jobid or slurmjobid.
	slurmInfo = describe("job_slurm_info", "What a Slurm job is.",
		jobLabel, "jobid", "slurmjobid", "user", "account", "partition", "array_job_id", "array_task_id")
	requested     = describe("job_requested_bytes", "What Slurm allocated to the job on this node.", jobLabel)
	peakNeed      = describe("job_peak_bytes", "The job's highest need so far.", jobLabel)
	slurmOOMKills = describe("slurm_oom_kills_total", "Processes of Slurm jobs that were killed for lack of memory.")

	saveFailures   = describe("record_save_failures_total", "Attempts to save a record that failed.")
	recordsDropped = describe("records_dropped_total", "Records that were given up because too many waited to be saved.")
	recordsUnsaved = describe("records_unsaved", "Records that wait to be saved.")
	saveDelay      = describe("record_save_delay_seconds", "How long the oldest unsaved record has waited.")
)

// slurm sends what the recorder knows of the node, and of those jobs that a reading has selected.
func (out sink) slurm(status recorder.Status, selected []accounting.Job) {
	out.counter(slurmOOMKills, float64(status.OOMKills))
	if saves := status.Saves; saves != nil {
		out.counter(saveFailures, float64(saves.Failures))
		out.counter(recordsDropped, float64(saves.Dropped))
		out.gauge(recordsUnsaved, float64(saves.Unsaved))
		out.gauge(saveDelay, saves.Delay.Seconds())
	}
	for _, sampled := range selected {
		number, isSlurm := strings.CutPrefix(sampled.ID, string(accounting.SlurmJob)+":")
		job, known := status.Jobs[number]
		if !isSlurm || !known {
			continue
		}
		array, task, isTask := strings.Cut(job.ID, "_")
		if !isTask {
			array = ""
		}
		out.gauge(slurmInfo, 1, sampled.ID, number, number,
			label(job.User, maxNameBytes), label(job.Account, maxNameBytes), label(job.Partition, maxNameBytes), array, task)
		if job.Requested > 0 {
			out.gauge(requested, float64(job.Requested), sampled.ID)
		}
		if sampled.Need != nil { // the scrape's own sample may be newer than the recorder's readings
			job.Peak = max(job.Peak, *sampled.Need)
		}
		if job.Peak > 0 {
			out.gauge(peakNeed, float64(job.Peak), sampled.ID)
		}
	}
}
