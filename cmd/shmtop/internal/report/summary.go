package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// minPlottedSamples is the number of samples below which a timeline is not worth showing.
const minPlottedSamples = 4

var sourceNames = map[peak.Source]string{
	peak.Rusage: "an ended process's maximum RSS (rusage)",
	peak.VmHWM:  "a process's RSS and its maximum (VmHWM)",
	peak.Cgroup: "the cgroup's charge and its peak",
}

var basisNames = map[Basis]string{BasisEarlier: "the earlier peak", BasisRSS: "the sum of RSS", BasisPSS: "the sum of PSS"}

// lines builds a summary from labelled lines.
type lines struct{ strings.Builder }

func (l *lines) add(label, text string) { fmt.Fprintf(l, "  %-11s %s\n", label, show.Text(text)) }
func (l *lines) addPlain(text string)   { fmt.Fprintf(l, "  %s\n", show.Text(text)) }

// Summary returns the report as a few lines for people.
func (r *Report) Summary() string {
	var l lines
	l.WriteString(r.headline())
	r.describeParts(&l)
	r.describePeak(&l)
	r.describeRequest(&l)
	r.describeEnding(&l, r.whyCutShort())
	return l.String()
}

func (r *Report) headline() string {
	if r.Bytes == nil {
		return "shmtop: peak memory unknown\n"
	}
	figure := r.PeakText()
	if len(r.Nodes) > 1 {
		figure += " on " + show.Text(r.PeakNode)
	}
	basis := show.Count(r.Samples, "sample", "samples")
	if r.Source == peak.Sampled && r.Processes > 0 {
		basis = show.Processes(r.Processes) + ", " + basis
	}
	return fmt.Sprintf("shmtop: peak memory %s (%s in %.2f s)\n", figure, basis, r.Seconds)
}

// PeakText returns the peak, with words that say if it is only a bound.
func (r *Report) PeakText() string {
	switch {
	case r.Bytes == nil:
		return "unknown"
	case !r.Complete:
		return "at least " + size.Format(*r.Bytes)
	case !r.Exact:
		return "up to " + size.Format(*r.Bytes)
	}
	return size.Format(*r.Bytes)
}

func (r *Report) describeParts(l *lines) {
	if source, isSpike := sourceNames[r.Source]; isSpike {
		l.add("spike", "between samples, known from "+source)
		if r.Sampled != nil {
			l.add("sampled", fmt.Sprintf("up to %s: %s", size.Format(*r.Sampled), show.Parts(*r.Breakdown)))
		}
	} else if r.Breakdown != nil {
		l.add("made of", show.Parts(*r.Breakdown))
		if r.Complete && !r.Exact && len(r.Nodes) <= 1 {
			l.add("", "Some of that may be the memory of other processes, which the kernel counts together with it.")
		}
	}
	if r.Breakdown != nil && r.Breakdown.Kernel > accounting.Tolerance(*r.Bytes) {
		l.add("", "The kernel's part is for pipes, Unix sockets, threads, and its records of files and mappings.")
	}
	if r.Foreign > accounting.Tolerance(0) {
		l.add("left out", size.Format(r.Foreign)+" of shared memory that was there before; add it if the job must load it itself")
	}
	if unmet := r.mappedFiles() - r.cacheAllowance(); unmet > Margin(orZero(r.Bytes)) {
		l.add("left out", size.Format(r.mappedFiles())+" of mapped files, which are cache; add it if the job reads them over and over")
	}
}

func (r *Report) describePeak(l *lines) {
	if len(r.Nodes) > 1 && r.Bytes != nil {
		l.add("nodes", r.nodePeaks())
	}
	if bars := r.Timeline.Bars(); bars != "" && r.Samples >= minPlottedSamples {
		l.add("over time", bars)
	}
	if r.RSSSum != nil && (r.Source == peak.Sampled || r.Basis == BasisRSS) {
		l.add("sum of RSS", size.Format(*r.RSSSum)+" (what top and ps add up to: shared pages once per process)")
	}
	if r.Earlier != nil {
		l.add("earlier", "the job may have needed up to "+size.Format(*r.Earlier)+" before this command")
	}
}

// nodePeaks lists the nodes that were measured, highest peak first.
func (r *Report) nodePeaks() string {
	seen := slices.DeleteFunc(slices.Clone(r.Nodes), func(n Node) bool { return n.Peak == nil })
	slices.SortStableFunc(seen, func(a, b Node) int { return cmp.Compare(*b.Peak, *a.Peak) })
	peaks := make([]string, len(seen))
	for i, node := range seen {
		peaks[i] = node.Name + " " + size.Format(*node.Peak)
	}
	return show.Abridge(peaks)
}

func (r *Report) describeRequest(l *lines) {
	for _, c := range r.Components {
		text := c.request().usage(c.Peak)
		if c.SuggestedMem != nil {
			text += "; ask for " + c.request().option()
		}
		l.add(fmt.Sprint("component ", c.HetGroup), text)
	}
	if r.Requested != nil && r.Bytes != nil && len(r.Components) == 0 {
		l.add("requested", fmt.Sprintf("%s, of which it needed %s (%d%%)", size.Format(*r.Requested), size.Format(*r.Bytes), r.percent(*r.Bytes)))
	}
	if r.SuggestedMem == nil {
		return
	}
	if len(r.Components) == 0 {
		l.add("ask for", fmt.Sprintf("%s (%s, plus %s and room for code)", r.option(), cmp.Or(basisNames[r.Basis], "the peak"), r.marginName()))
	}
	r.describeBasis(l)
}

func (r *Report) describeBasis(l *lines) {
	if r.SuggestedMem != nil && (r.Basis == BasisRSS || r.Basis == BasisPSS) {
		l.add("", "That is more than the job needs, since this site's Slurm kills on "+basisNames[r.Basis]+
			" (OverMemoryKill): see shmtop doctor.")
	}
}

func (r *Report) marginName() string {
	if r.Basis == BasisNeed && Margin(orZero(r.Bytes)) == minMargin {
		return size.Format(minMargin)
	}
	return fmt.Sprintf("%d%%", marginPercent)
}

// usage describes a need as a share of what was requested.
func (q Request) usage(need *int64) string {
	text := "needed " + show.Figure(need, true)
	if need != nil && q.Requested != nil {
		text += fmt.Sprintf(" of %s (%d%%)", size.Format(*q.Requested), q.percent(*need))
	}
	return text
}

func (q Request) percent(need int64) int64 { return (100*need + *q.Requested/2) / *q.Requested }

// option returns the suggestion as an sbatch option, in the form that the job used.
func (q Request) option() string {
	if q.PerCPU && q.SuggestedMemPerCPU != nil {
		return fmt.Sprintf("--mem-per-cpu=%s, or in its place --mem=%s", q.SuggestedMemPerCPU, q.SuggestedMem)
	}
	return "--mem=" + q.SuggestedMem.String()
}

// describeEnding adds the gaps and how the run ended. It leaves out that the run was cut short if why is empty.
func (r *Report) describeEnding(l *lines, why string) {
	for _, gap := range r.Gaps {
		l.add("incomplete", gap)
	}
	if r.Limit != nil {
		outcome := "stopped"
		if r.Limit.DryRun {
			outcome = "would stop"
		}
		l.add(outcome, fmt.Sprintf("at %s, over the limit of %s: %s", size.Format(r.Limit.Need), size.Format(r.Limit.Limit), r.Limit.Cause))
	}
	if r.OOM != nil {
		l.add("OOM", fmt.Sprintf("the kernel killed %s in this cgroup (%s)", show.Processes(int(r.OOM.Kills)), r.OOM.Figures()))
	}
	if why == "" {
		return
	}
	consequence := ", so a whole run may need more"
	if r.SuggestedMem == nil {
		consequence += ", and nothing is suggested"
	}
	l.add("cut short", why+consequence)
}

// whyCutShort returns the reason why a whole run may need more, or "" if this run was whole.
func (r *Report) whyCutShort() string {
	switch {
	case !r.CutShort:
		return ""
	case r.OOM != nil:
		return "it ran out of memory"
	case r.StoppedAtLimit():
		return "it was stopped at its limit"
	case r.Signal != "":
		return "it was killed by " + r.Signal
	case r.failed():
		return fmt.Sprint("it failed with exit status ", *r.ExitCode)
	}
	return "it was cancelled, or ran out of time"
}

// Note returns the report in a few words, for the job's comment.
func (r *Report) Note() string {
	note := "peak=unknown"
	if r.Bytes != nil {
		note = fmt.Sprint("peak=", Mebibytes((*r.Bytes+size.MiB-1)/size.MiB))
	}
	if r.SuggestedMem != nil {
		note += " suggested_mem=" + r.SuggestedMem.String()
	}
	if r.PerCPU && r.SuggestedMemPerCPU != nil {
		note += " suggested_mem_per_cpu=" + r.SuggestedMemPerCPU.String()
	}
	if !r.Complete {
		note += " incomplete"
	}
	switch {
	case r.ExitCode == nil:
		note += " so_far"
	case r.OOM != nil || r.Signal != "" || r.StoppedAtLimit():
		note += " killed"
	case r.CutShort:
		note += " cut_short"
	}
	return note
}

// AddsTo reports whether the final report says more than an earlier one did, so that a second summary is worth
// printing.
func (r *Report) AddsTo(earlier *Report) bool {
	return r.SuggestedMem != nil || r.OOM != nil || r.Limit != nil ||
		orZero(r.Bytes) > orZero(earlier.Bytes)+accounting.Tolerance(orZero(earlier.Bytes))
}
