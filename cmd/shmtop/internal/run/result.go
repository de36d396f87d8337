package run

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	resultVersion = 1

	// The margin on a suggestion covers kernel memory, the scheduler's own processes and the next run's whims.
	marginPercent  = 20
	leastMargin    = 16 * size.MiB
	suggestionStep = 16 * size.MiB
)

// Result is what a run used on this node. Sizes are in bytes, and what could not be measured is nil.
type Result struct {
	Version int    `json:"version"`
	Host    string `json:"host"`
	// Peak is the largest need, and PeakSource says how it is known: "sampled", or "none".
	Peak          *int64                `json:"peak_bytes"`
	PeakSource    string                `json:"peak_source"`
	PeakBreakdown *accounting.Breakdown `json:"peak_breakdown"`
	PeakProcesses int                   `json:"peak_processes"`
	PeakRSSSum    *int64                `json:"peak_rss_sum_bytes"`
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

	// basis is what the suggestion adds its margin to. It is a spike if no sample came near it.
	basis        int64
	basisIsSpike bool
}

// history keeps what matters of a run's samples, in constant space.
type history struct {
	samples    int
	peak       *accounting.Job // the sample with the largest need
	rssSum     int64
	withFiles  int64 // the largest need with mapped files
	largestRSS int64 // of one process
	// unreadNow is who could not be read in the latest sample, and unread is one who could not twice running:
	// any process is closed to us for an instant while it starts a program.
	unreadNow map[int]bool
	unread    *accounting.Missing
	remote    string // a program that was seen to start work elsewhere
	failure   error
}

func (h *history) add(job accounting.Job) {
	h.samples++
	if job.RSSSum != nil {
		h.rssSum = max(h.rssSum, *job.RSSSum)
	}
	if job.Need != nil {
		h.withFiles = max(h.withFiles, *job.Need+job.Breakdown.CleanFiles)
		if h.peak == nil || *job.Need > *h.peak.Need {
			h.peak = &job
		}
	}
	for _, p := range job.Processes {
		if p.RSS != nil {
			h.largestRSS = max(h.largestRSS, *p.RSS)
		}
		if p.Name == "srun" || p.Name == "ssh" {
			h.remote = p.Name
		}
	}
	unreadNow := map[int]bool{}
	for _, missing := range job.Missing {
		unreadNow[missing.PID] = true
		if h.unreadNow[missing.PID] {
			h.unread = &missing
		}
	}
	h.unreadNow = unreadNow
}

func (h *history) result(end ending, elapsed time.Duration) *Result {
	r := &Result{
		Version: resultVersion, PeakSource: "none", Gaps: h.gaps(),
		Samples: h.samples, Seconds: elapsed.Round(time.Millisecond).Seconds(), ExitCode: end.exitCode(),
	}
	r.Complete = len(r.Gaps) == 0
	if h.rssSum > 0 {
		r.PeakRSSSum = new(h.rssSum)
	}
	if end.status.Signaled() {
		r.Signal = unix.SignalName(end.status.Signal())
	}
	if h.peak != nil {
		r.Peak, r.PeakSource, r.PeakBreakdown = h.peak.Need, "sampled", h.peak.Breakdown
		r.PeakProcesses, r.Exact = len(h.peak.Processes), r.Complete && h.peak.Exact
	}
	// Too small a request gets the next run killed, so it also covers what one process held between samples.
	r.basis = h.withFiles
	if h.peak == nil || end.largestRSS > max(h.withFiles, h.largestRSS)+leastMargin {
		r.basis, r.basisIsSpike = end.largestRSS, true
		r.Exact = false
	}
	if h.remote == "" {
		r.SuggestedMem = new(suggest(r.basis))
	}
	return r
}

func (h *history) gaps() []string {
	gaps := []string{}
	if h.remote != "" {
		gaps = append(gaps, fmt.Sprintf(
			"%[1]s ran work outside this process tree; measure it there: %[1]s ... shmtop run -- PROGRAM", h.remote))
	}
	if h.unread != nil {
		gaps = append(gaps, fmt.Sprintf("process %d could not be read (%s)", h.unread.PID, h.unread.Reason))
	}
	if h.failure != nil {
		gaps = append(gaps, "a sample failed: "+h.failure.Error())
	}
	if h.peak == nil && len(gaps) == 0 {
		gaps = append(gaps, "the command ended before it could be measured")
	}
	return gaps
}

func margin(basis int64) int64 { return max(basis*marginPercent/100, leastMargin) }

// suggest returns a value for sbatch --mem. It is never 0, which asks for the whole node.
func suggest(basis int64) string {
	steps := (basis + margin(basis) + suggestionStep - 1) / suggestionStep
	return fmt.Sprintf("%dM", steps*suggestionStep/size.MiB)
}

// summary returns the result as a few lines for people.
func (r *Result) summary() string {
	var text string
	line := func(label, format string, values ...any) {
		text += fmt.Sprintf("  %-11s %s\n", label, show.Text(fmt.Sprintf(format, values...)))
	}
	if r.Peak == nil {
		text = "shmtop: peak memory unknown\n"
	} else {
		atLeast := "at least "
		if r.Exact {
			atLeast = ""
		}
		text = fmt.Sprintf("shmtop: peak memory %s%s (%s, %s in %.2f s)\n", atLeast, size.Format(*r.Peak),
			show.Count(r.PeakProcesses, "process", "processes"), show.Count(r.Samples, "sample", "samples"), r.Seconds)
		line("made of", "%s", show.Parts(*r.PeakBreakdown))
	}
	if r.PeakRSSSum != nil {
		line("sum of RSS", "%s (what top and ps add up to: shared pages once per process)", size.Format(*r.PeakRSSSum))
	}
	if r.SuggestedMem != nil {
		basis, extra := "the peak and mapped files", fmt.Sprintf("%d%%", marginPercent)
		if r.basisIsSpike {
			basis = size.Format(r.basis) + " that a process held between samples"
		}
		if margin(r.basis) == leastMargin {
			extra = size.Format(leastMargin)
		}
		line("ask for", "--mem=%s (%s, plus %s)", *r.SuggestedMem, basis, extra)
	}
	for _, gap := range r.Gaps {
		line("incomplete", "%s", gap)
	}
	if r.Signal != "" {
		line("killed", "by %s, so a whole run may need more", r.Signal)
	}
	return text
}
