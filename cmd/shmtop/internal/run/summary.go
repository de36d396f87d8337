package run

import (
	"cmp"
	"fmt"
	"slices"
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
	if len(r.Nodes) > 1 && r.Peak != nil {
		line("nodes", "%s", r.nodePeaks())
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
	if r.Limit != nil {
		outcome := "stopped"
		if r.Limit.DryRun {
			outcome = "would stop"
		}
		line(outcome, "at %s, over the limit of %s: %s", size.Format(r.Limit.Need), size.Format(r.Limit.Limit), r.Limit.Cause)
	}
	switch {
	case r.OOM != nil:
		line("OOM", "the kernel killed %s in this cgroup (%s)",
			show.Count(int(r.OOM.Kills), "process", "processes"), r.OOM.Figures())
		line("", "It ran out of memory, so a whole run may need more than the above.")
	case r.stoppedAtLimit():
		line("", "A whole run may need more than the above.")
	case r.Signal != "":
		line("killed", "by %s, so a whole run may need more", r.Signal)
	}
	return text.String()
}

// nodePeaks lists the nodes that were seen, fullest first.
func (r *Result) nodePeaks() string {
	seen := slices.DeleteFunc(slices.Clone(r.Nodes), func(n Node) bool { return n.Peak == nil })
	slices.SortStableFunc(seen, func(a, b Node) int { return cmp.Compare(*b.Peak, *a.Peak) })
	peaks := make([]string, len(seen))
	for i, node := range seen {
		peaks[i] = node.Name + " " + size.Format(*node.Peak)
	}
	return abridge(peaks)
}

func (r *Result) headline() string {
	if r.Peak == nil {
		return "shmtop: peak memory unknown\n"
	}
	peak := size.Format(*r.Peak)
	if !r.Exact {
		peak = "at least " + peak
	}
	if len(r.Nodes) > 1 {
		peak += " on " + show.Text(r.PeakNode)
	}
	basis := show.Count(r.Samples, "sample", "samples")
	if r.PeakSource == sourceSampled {
		basis = show.Count(r.PeakProcesses, "process", "processes") + ", " + basis
	}
	return fmt.Sprintf("shmtop: peak memory %s (%s in %.2f s)\n", peak, basis, r.Seconds)
}
