// Package report has what shmtop run says about a run: as a file, as a summary, and as a note for Slurm.
package report

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/guard"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
	"github.com/onecopy-hpc/onecopy/internal/oom"
)

// Version is that of a report's JSON form.
const Version = 1

// StatusSignalBase plus a signal's number is the exit status of a command that it killed.
const StatusSignalBase = 128

// Report is what a run used on one node: under Slurm, the one with the highest peak.
// Sizes are in bytes, and what could not be measured is nil.
type Report struct {
	Version int    `json:"version"`
	Host    string `json:"host"`
	peak.Peak
	// Earlier is set if the Slurm job may have needed more than the peak before the command began.
	Earlier *int64 `json:"earlier_peak_bytes"`
	Request
	// Basis is the figure that the suggestion rests on.
	Basis Basis `json:"suggestion_basis"`
	// Complete is false if some of the work was not measured, and Gaps then says which. The peak may then be too low.
	Complete bool     `json:"complete"`
	Gaps     []string `json:"gaps"`
	Seconds  float64  `json:"seconds"`
	// CutShort says that a whole run may need more: this one failed, was stopped, or had yet to end.
	CutShort bool `json:"cut_short"`
	// ExitCode is nil in a report that was made while the command ran.
	ExitCode *int `json:"exit_code"`
	// Signal names the signal that killed the command, if one did.
	Signal string `json:"signal,omitempty"`
	// OOM is set if the kernel killed for lack of memory in the command's cgroup.
	OOM *oom.Event `json:"oom,omitempty"`
	// Limit is set if the command went over its limit.
	Limit *guard.Breach `json:"limit,omitempty"`
	// Nodes and PeakNode are set if all processes of a Slurm job were measured, and Components if it is heterogeneous.
	Nodes      []Node      `json:"nodes,omitempty"`
	PeakNode   string      `json:"peak_node,omitempty"`
	Components []Component `json:"components,omitempty"`
}

// Node is what a Slurm job used on one node.
type Node struct {
	Name string `json:"name"`
	// Job is the number of the component, in a heterogeneous job.
	Job string `json:"job,omitempty"`
	// Peak is nil if the node was not seen.
	Peak     *int64 `json:"peak_bytes"`
	Complete bool   `json:"complete"`
}

// Component is what one component of a heterogeneous job used on its fullest node. Each has a request of its own.
type Component struct {
	Job      string `json:"job"`
	HetGroup int    `json:"het_group"`
	Peak     *int64 `json:"peak_bytes"`
	// The rest is a [Request]. Its suggestion has keys of its own, so that grep finds only one suggested_mem in a report.
	Requested          *int64     `json:"requested_bytes"`
	PerCPU             bool       `json:"requested_per_cpu"`
	SuggestedMem       *Mebibytes `json:"mem"`
	SuggestedMemPerCPU *Mebibytes `json:"mem_per_cpu"`
}

// AsComponent returns a merged report on one component's nodes as a part of the whole job's.
func (r *Report) AsComponent(job string, hetGroup int) Component {
	return Component{job, hetGroup, r.Bytes, r.Requested, r.PerCPU, r.SuggestedMem, r.SuggestedMemPerCPU}
}

func (c Component) request() Request {
	return Request{c.Requested, c.PerCPU, c.SuggestedMem, c.SuggestedMemPerCPU}
}

// New returns the report on a peak, with a suggestion. Earlier is what the job may have needed before the command.
func New(host string, p peak.Peak, earlier int64, elapsed time.Duration) *Report {
	r := &Report{
		Version: Version, Host: host, Peak: p, Complete: true, Gaps: []string{}, Seconds: elapsed.Round(time.Millisecond).Seconds(),
	}
	// The estimate has Slurm's and our own start in it, which the margin covers.
	if earlier > orZero(p.Bytes)+max(leastMargin, accounting.Tolerance(earlier)) {
		r.Earlier = &earlier
	}
	r.suggest(BasisNeed)
	return r
}

// AddGap notes work that was not measured, but that the suggestion's margin covers.
func (r *Report) AddGap(gap string) { r.Gaps, r.Complete, r.Exact = append(r.Gaps, gap), false, false }

// Missed notes work that was not measured, so that nothing can be suggested.
func (r *Report) Missed(gap string) {
	r.AddGap(gap)
	r.withhold()
}

// MarkRunning makes this the report on a command that has yet to end. If it is the last, the run was cut short.
func (r *Report) MarkRunning() {
	r.CutShort = true
	r.withhold()
}

// MarkEnded notes how the command ended, once OOM and Limit are set.
func (r *Report) MarkEnded(status unix.WaitStatus, cancelled bool) {
	r.ExitCode = new(status.ExitStatus())
	if status.Signaled() {
		r.ExitCode, r.Signal = new(StatusSignalBase+int(status.Signal())), unix.SignalName(status.Signal())
	}
	r.CutShort = cancelled || r.failed()
	if r.failed() {
		r.withhold()
	}
}

// failed reports whether the command never reached the end of its work, so that its peak is no guide to a request.
func (r *Report) failed() bool {
	return r.OOM != nil || r.StoppedAtLimit() || r.ExitCode != nil && *r.ExitCode != 0
}

// StoppedAtLimit reports whether the work got TERM for going over its limit.
func (r *Report) StoppedAtLimit() bool { return r.Limit != nil && !r.Limit.DryRun }

func orZero(figure *int64) int64 {
	if figure == nil {
		return 0
	}
	return *figure
}
