// Package metrics exports readings in Prometheus's format, as text or over HTTP.
package metrics

import (
	"io"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/recorder"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
)

// jobLabel is the label for a job's ID. It cannot be "job", because Prometheus sets that label itself.
const jobLabel = "job_id"

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("shmtop_"+name, help, labels, nil)
}

var (
	jobInfo    = describe("job_info", "What a job is.", jobLabel, "kind", "user", "program")
	processes  = describe("job_processes", "Processes in the job.", jobLabel)
	complete   = describe("job_complete", "1 if every process of the job could be read.", jobLabel)
	exact      = describe("job_exact", "0 if the job's total and need are lower bounds.", jobLabel)
	total      = describe("job_total_bytes", "The job's fair share of the node's memory.", jobLabel)
	need       = describe("job_need_bytes", "What the kernel would charge to the job and could not reclaim.", jobLabel)
	attributed = describe("job_attributed_bytes", "The memory that is certainly the job's own. Alert on this.", jobLabel)
	pss        = describe("job_pss_bytes", "The sum of the PSS of the job's processes.", jobLabel)
	rssSum     = describe("job_rss_sum_bytes", "The sum of RSS, which counts shared pages once per process.", jobLabel)
	segments   = describe("job_segment_bytes", "Resident memory of the job's shared segments, each whole.", jobLabel)

	charged       = describe("job_cgroup_charged_bytes", "What the job's cgroup is charged.", jobLabel)
	reclaimable   = describe("job_cgroup_reclaimable_bytes", "The part of the charge that is cache.", jobLabel)
	unreclaimable = describe("job_cgroup_unreclaimable_bytes", "The part of the charge that is not cache.", jobLabel)
	swap          = describe("job_cgroup_swap_bytes", "Swap that the job's cgroup uses.", jobLabel)
	peak          = describe("job_cgroup_peak_bytes", "The highest charge of the job's cgroup.", jobLabel)
	limit         = describe("job_cgroup_limit_bytes", "The lowest limit of the cgroup and its ancestors.", jobLabel)
	oomKills      = describe("job_cgroup_oom_kills_total", "Processes killed for lack of memory.", jobLabel)

	nodeMemory = describe("node_memory_bytes", "The node's memory.")
	leftovers  = describe("leftover_bytes", "Resident shared memory that no visible process holds.", "kind", "orphan")

	sampleAge      = describe("sample_age_seconds", "How long ago these figures were read.")
	sampleCost     = describe("sample_cpu_seconds", "Processor time that reading these figures took.")
	sampleInterval = describe("sample_interval_seconds", "The shortest time between two samples at present.")
)

// collector is a [prometheus.Collector] that gets its reading from a function.
type collector struct {
	read func() sampler.Reading
	// jobs is nil unless Slurm's jobs are measured between scrapes.
	jobs *recorder.Recorder
}

// Describe describes no metric, which makes the collector unchecked. The set of metrics depends on what can be read.
func (collector) Describe(chan<- *prometheus.Desc) {}

// Collect sends one reading's metrics. A reading that failed fails the scrape.
func (c collector) Collect(metrics chan<- prometheus.Metric) {
	reading := c.read()
	if reading.Err != nil {
		metrics <- prometheus.NewInvalidMetric(jobInfo, reading.Err)
		return
	}
	out, report := sink(metrics), reading.Report
	out.gauge(sampleAge, time.Since(report.Time).Seconds())
	out.gauge(sampleCost, reading.Cost.Seconds())
	out.gauge(sampleInterval, reading.Interval.Seconds())
	if report.Memory > 0 {
		out.gauge(nodeMemory, float64(report.Memory))
	}
	for _, job := range report.Jobs {
		out.job(job)
		out.runs(label(job.ID, maxIDBytes), reading.Runs[job.ID])
	}
	if c.jobs != nil {
		out.slurm(c.jobs.Status(), report.Jobs)
	}
	left := map[[2]string]int64{}
	for _, s := range report.Leftovers {
		left[[2]string{string(s.Kind), strconv.FormatBool(s.Orphan)}] += s.Resident
	}
	for labels, bytes := range left {
		out.gauge(leftovers, float64(bytes), labels[:]...)
	}
}

func registryOf(metrics prometheus.Collector) *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics)
	return registry
}

// sink is the channel on which a scrape's metrics are sent.
type sink chan<- prometheus.Metric

func (out sink) counter(metric *prometheus.Desc, value float64, labels ...string) {
	out <- prometheus.MustNewConstMetric(metric, prometheus.CounterValue, value, labels...)
}

func (out sink) gauge(metric *prometheus.Desc, value float64, labels ...string) {
	out <- prometheus.MustNewConstMetric(metric, prometheus.GaugeValue, value, labels...)
}

func (out sink) job(job accounting.Job) {
	id := label(job.ID, maxIDBytes)
	program, _, _ := strings.Cut(job.Command, " ") // arguments may hold secrets
	out.gauge(jobInfo, 1, id, string(job.Kind), label(job.User, maxNameBytes), label(path.Base(program), maxNameBytes))
	out.gauge(processes, float64(len(job.Processes)), id)
	truth := map[bool]float64{true: 1}
	out.gauge(complete, truth[job.Complete], id)
	out.gauge(exact, truth[job.Exact], id)

	// A figure that is unknown gets no series, rather than a value of 0.
	known := func(metric *prometheus.Desc, bytes *int64) {
		if bytes != nil {
			out.gauge(metric, float64(*bytes), id)
		}
	}
	known(total, job.Total)
	known(need, job.Need)
	known(attributed, job.Attributed)
	known(pss, job.PSS)
	known(rssSum, job.RSSSum)
	if job.Breakdown != nil {
		known(segments, &job.Breakdown.Segments)
	}
	if c := job.Cgroup; c != nil {
		known(charged, c.Charged)
		known(reclaimable, c.Reclaimable)
		known(unreclaimable, c.Unreclaimable)
		known(swap, c.Swap)
		known(peak, c.Peak)
		known(limit, c.Limit)
		if c.OOMKills != nil {
			out.counter(oomKills, float64(*c.OOMKills), id)
		}
	}
}

// Write writes a reading in the text format.
func Write(w io.Writer, reading sampler.Reading) error {
	families, err := registryOf(collector{read: func() sampler.Reading { return reading }}).Gather()
	if err != nil {
		return err
	}
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(w, family); err != nil {
			return err
		}
	}
	return nil
}
