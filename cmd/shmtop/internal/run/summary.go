package run

import (
	"fmt"
	"strings"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// fewestPlotted is the number of samples below which a timeline shows nothing of use.
const fewestPlotted = 4

// summary returns the result as a few lines for people.
func (r *Result) summary() string {
	var text strings.Builder
	text.WriteString(r.headline())
	line := func(label, format string, values ...any) {
		fmt.Fprintf(&text, "  %-11s %s\n", label, show.Text(fmt.Sprintf(format, values...)))
	}
	if source, isSpike := sourceNames[r.PeakSource]; isSpike {
		line("spike", "between samples, known from %s", source)
		if r.SampledPeak != nil {
			line("sampled", "up to %s: %s", size.Format(*r.SampledPeak), show.Parts(*r.PeakBreakdown))
		}
	} else if r.PeakBreakdown != nil {
		line("made of", "%s", show.Parts(*r.PeakBreakdown))
	}
	if r.Samples >= fewestPlotted && len(r.Timeline.Need) > 0 {
		line("over time", "%s", r.Timeline.bars())
	}
	if r.PeakRSSSum != nil && r.PeakSource == sourceSampled {
		line("sum of RSS", "%s (what top and ps add up to: shared pages once per process)", size.Format(*r.PeakRSSSum))
	}
	if r.SuggestedMem != nil {
		extra := fmt.Sprintf("%d%%", marginPercent)
		if margin(r.basis) == leastMargin {
			extra = size.Format(leastMargin)
		}
		line("ask for", "--mem=%s (the peak and mapped files, plus %s)", *r.SuggestedMem, extra)
	}
	for _, gap := range r.Gaps {
		line("incomplete", "%s", gap)
	}
	switch {
	case r.OOM != nil:
		line("OOM", "the kernel killed %s in this cgroup (%s)",
			show.Count(int(r.OOM.Kills), "process", "processes"), r.OOM.Figures())
		line("", "It ran out of memory, so a whole run may need more than the above.")
	case r.Signal != "":
		line("killed", "by %s, so a whole run may need more", r.Signal)
	}
	return text.String()
}

func (r *Result) headline() string {
	if r.Peak == nil {
		return "shmtop: peak memory unknown\n"
	}
	peak := size.Format(*r.Peak)
	if !r.Exact {
		peak = "at least " + peak
	}
	basis := show.Count(r.Samples, "sample", "samples")
	if r.PeakSource == sourceSampled {
		basis = show.Count(r.PeakProcesses, "process", "processes") + ", " + basis
	}
	return fmt.Sprintf("shmtop: peak memory %s (%s in %.2f s)\n", peak, basis, r.Seconds)
}
