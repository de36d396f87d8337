package run

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/guard"
	"github.com/onecopy-hpc/onecopy/internal/oom"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	resultVersion = 1

	// The margin on a suggestion covers kernel memory, the scheduler's own processes and the next run's whims.
	marginPercent  = 20
	leastMargin    = 16 * size.MiB
	suggestionStep = 16 * size.MiB

	// leastSpike is how far a high-water mark must exceed the samples to replace them, being the coarser figure.
	leastSpike = 16 * size.MiB
)

// Result is what a run used on one node: under Slurm, the one with the highest peak.
// Sizes are in bytes, and what could not be measured is nil.
type Result struct {
	Version int    `json:"version"`
	Host    string `json:"host"`
	// Peak is the largest need, and PeakSource says how it is known. PeakBreakdown and PeakProcesses
	// describe the largest sample, whose need is SampledPeak.
	Peak          *int64                `json:"peak_bytes"`
	PeakSource    string                `json:"peak_source"`
	SampledPeak   *int64                `json:"sampled_peak_bytes"`
	PeakBreakdown *accounting.Breakdown `json:"peak_breakdown"`
	PeakProcesses int                   `json:"peak_processes"`
	PeakRSSSum    *int64                `json:"peak_rss_sum_bytes"`
	Timeline      Timeline              `json:"timeline"`
	// SuggestedMem is a value for sbatch --mem.
	SuggestedMem *string `json:"suggested_mem"`
	// Complete is false if some of the work was not measured, and Gaps then says which.
	Complete bool     `json:"complete"`
	Gaps     []string `json:"gaps"`
	// Exact is false if Peak is a lower bound.
	Exact    bool    `json:"exact"`
	Samples  int     `json:"samples"`
	Seconds  float64 `json:"seconds"`
	ExitCode int     `json:"exit_code"`
	// Signal names the signal that killed the command, if one did.
	Signal string `json:"signal,omitempty"`
	// OOM is set if the kernel killed for lack of memory in the command's cgroup.
	OOM *oom.Event `json:"oom,omitempty"`
	// Limit is set if the command went over Options.Limit.
	Limit *guard.Breach `json:"limit,omitempty"`
	// Nodes and PeakNode are set if a Slurm job was measured, rather than a process tree.
	Nodes    []Node `json:"nodes,omitempty"`
	PeakNode string `json:"peak_node,omitempty"`

	remote string // as in history
	// basis is what the suggestion adds its margin to.
	basis int64
}

// missed notes work that was not measured at all, so that nothing can be suggested.
func (r *Result) missed(gap string) {
	r.Gaps, r.Complete, r.Exact, r.SuggestedMem = append(r.Gaps, gap), false, false, nil
}

func (r *Result) stoppedAtLimit() bool { return r.Limit != nil && !r.Limit.DryRun }

// history keeps what matters of a run's samples, in constant space.
type history struct {
	samples   int
	peak      *accounting.Job // the sample with the largest need
	rssSum    int64
	withFiles int64 // the largest need with mapped files
	timeline  Timeline
	// unreadNow is who could not be read in the latest sample, and unread is one who could not twice running:
	// any process is closed to us for an instant while it starts a program.
	unreadNow map[int]bool
	unread    *accounting.Missing
	unreadRSS int64  // the largest sum of such processes' maximum RSS, which is public
	remote    string // a program that was seen to start work elsewhere
	failure   error
}

func (h *history) add(job accounting.Job, age time.Duration) {
	h.samples++
	if job.RSSSum != nil {
		h.rssSum = max(h.rssSum, *job.RSSSum)
	}
	if job.Need != nil {
		h.timeline.add(age, *job.Need)
		h.withFiles = max(h.withFiles, *job.Need+job.Breakdown.CleanFiles)
		if h.peak == nil || *job.Need > *h.peak.Need {
			h.peak = &job
		}
	}
	unreadNow := map[int]bool{}
	for _, missing := range job.Missing {
		unreadNow[missing.PID] = true
	}
	var unreadRSS int64
	for _, p := range job.Processes {
		if p.Name == "slurmstepd" { // a task that Slurm has yet to start, which may take longer than an instant
			delete(unreadNow, p.PID)
		} else if unreadNow[p.PID] && h.unreadNow[p.PID] && p.HighWater != nil {
			unreadRSS += *p.HighWater
		}
	}
	for _, missing := range job.Missing {
		if unreadNow[missing.PID] && h.unreadNow[missing.PID] {
			h.unread = &missing
		}
	}
	h.unreadNow, h.unreadRSS = unreadNow, max(h.unreadRSS, unreadRSS)
}

// sawTheWork reports whether all that went unmeasured, such as a setuid helper, fits in a suggestion's margin.
func (h *history) sawTheWork(basis int64) bool {
	return h.remote == "" && (h.unread == nil || h.peak != nil && h.unreadRSS <= margin(basis))
}

func (h *history) result(end ending, spike mark, elapsed time.Duration) *Result {
	r := &Result{
		Version: resultVersion, PeakSource: sourceNone, Timeline: h.timeline, remote: h.remote,
		Samples: h.samples, Seconds: elapsed.Round(time.Millisecond).Seconds(), ExitCode: end.exitCode(),
	}
	if h.rssSum > 0 {
		r.PeakRSSSum = new(h.rssSum)
	}
	if end.status.Signaled() {
		r.Signal = unix.SignalName(end.status.Signal())
	}
	var sampled int64
	if h.peak != nil {
		sampled = *h.peak.Need
		r.Peak, r.PeakSource, r.SampledPeak = h.peak.Need, sourceSampled, h.peak.Need
		r.PeakBreakdown, r.PeakProcesses = h.peak.Breakdown, len(h.peak.Processes)
	}
	if spike.bytes > sampled+leastSpike {
		r.Peak, r.PeakSource = &spike.bytes, spike.source
	}
	if r.Gaps = h.gaps(); r.Peak == nil && len(r.Gaps) == 0 {
		r.Gaps = append(r.Gaps, "the command ended before it could be measured")
	}
	r.Complete = len(r.Gaps) == 0
	r.Exact = r.Complete && r.PeakSource == sourceSampled && h.peak.Exact
	// Too small a request gets the next run killed, so it covers the mapped files that a mark leaves out.
	r.basis = max(h.withFiles, spike.bytes, end.largest.rss)
	if h.sawTheWork(r.basis) {
		r.SuggestedMem = new(suggest(r.basis))
	}
	return r
}

func (h *history) gaps() []string {
	gaps := []string{}
	if h.remote != "" {
		gaps = append(gaps, outsideTree(h.remote))
	}
	if h.unread != nil {
		gaps = append(gaps, fmt.Sprintf("process %d could not be read (%s)", h.unread.PID, h.unread.Reason))
	}
	if h.failure != nil {
		gaps = append(gaps, "a sample failed: "+h.failure.Error())
	}
	return gaps
}

func outsideTree(client string) string {
	if client == "srun" {
		return "srun ran work outside this process tree; use shmtop run in a batch script, or: srun ... shmtop run -- PROGRAM"
	}
	return fmt.Sprintf("%[1]s ran work outside this process tree; measure it there: %[1]s ... shmtop run -- PROGRAM", client)
}

func margin(basis int64) int64 { return max(basis*marginPercent/100, leastMargin) }

// suggest returns a value for sbatch --mem. It is never 0, which asks for the whole node.
func suggest(basis int64) string {
	steps := (basis + margin(basis) + suggestionStep - 1) / suggestionStep
	return fmt.Sprintf("%dM", steps*suggestionStep/size.MiB)
}
