// Package report turns a peak into the result of shmtop run.
//
// [New] wraps one node's [peak.Peak] in a [Report], and adds the value to request with --mem (suggest.go). [Merge]
// combines the reports of a Slurm job's nodes. A report is written as JSON (file.go), as a summary for people and as a
// note for the job's comment (summary.go). [Autosave] saves it while the command runs.
package report

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/guard"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
	"github.com/onecopy-hpc/onecopy/internal/oom"
)

// Version is the version of the report's JSON format.
const Version = 1

// StatusSignalBase plus a signal's number is the exit status of a command that the signal killed.
const StatusSignalBase = 128

// Report is what a run used on one node. For a Slurm job, that is the node with the highest peak. Sizes are in bytes,
// and what could not be measured is nil.
type Report struct {
	Version int    `json:"version"`
	Host    string `json:"host"`
	peak.Peak
	// Earlier is set if the Slurm job may have needed more than the peak before the command began.
	Earlier *int64 `json:"earlier_peak_bytes"`
	Request
	// Basis is the figure that the suggestion is computed from.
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
	// OOM is set if the kernel's OOM killer killed a process in the command's cgroup.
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

// Component is what one component of a heterogeneous job used on the node with its highest peak. Each component has its
// own memory request.
type Component struct {
	Job      string `json:"job"`
	HetGroup int    `json:"het_group"`
	Peak     *int64 `json:"peak_bytes"`
	// The remaining fields are those of a [Request]. The suggestions have different JSON keys here, so that grep finds
	// only one suggested_mem in a report.
	Requested          *int64     `json:"requested_bytes"`
	PerCPU             bool       `json:"requested_per_cpu"`
	SuggestedMem       *Mebibytes `json:"mem"`
	SuggestedMemPerCPU *Mebibytes `json:"mem_per_cpu"`
}

// AsComponent converts the merged report on one component's nodes into an entry for the whole job's report.
func (r *Report) AsComponent(job string, hetGroup int) Component {
	return Component{job, hetGroup, r.Bytes, r.Requested, r.PerCPU, r.SuggestedMem, r.SuggestedMemPerCPU}
}

func (c Component) request() Request {
	return Request{c.Requested, c.PerCPU, c.SuggestedMem, c.SuggestedMemPerCPU}
}

// New returns the report on a peak, with a suggestion. earlier is what the Slurm job may have needed before the
// command.
func New(host string, p peak.Peak, earlier int64, elapsed time.Duration) *Report {
	r := &Report{
		Version: Version, Host: host, Peak: p, Complete: true, Gaps: []string{}, Seconds: elapsed.Round(time.Millisecond).Seconds(),
	}
	// earlier includes the start-up of Slurm and of shmtop, so it is reported only if it is clearly above the peak.
	if earlier > orZero(p.Bytes)+max(minMargin, accounting.Tolerance(earlier)) {
		r.Earlier = &earlier
	}
	r.suggest(BasisNeed)
	return r
}

// AddGap notes work that was not measured, but that the suggestion's margin covers.
func (r *Report) AddGap(gap string) {
	r.Gaps = append(r.Gaps, gap)
	r.Complete, r.Exact = false, false
}

// AddLargeGap notes work that was not measured and that may be of any size, so it also drops the suggestion.
func (r *Report) AddLargeGap(gap string) {
	r.AddGap(gap)
	r.dropSuggestion()
}

// MarkRunning marks the report as one on a command that is still running. It sets CutShort, because the report will be
// the last one only if the run is killed.
func (r *Report) MarkRunning() {
	r.CutShort = true
	r.dropSuggestion()
}

// MarkEnded records how the command ended. The caller has already set OOM and Limit.
func (r *Report) MarkEnded(status unix.WaitStatus, cancelled bool) {
	r.ExitCode = new(status.ExitStatus())
	if status.Signaled() {
		r.ExitCode = new(StatusSignalBase + int(status.Signal()))
		r.Signal = unix.SignalName(status.Signal())
	}
	r.CutShort = cancelled || r.failed()
	if r.failed() {
		r.dropSuggestion()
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
