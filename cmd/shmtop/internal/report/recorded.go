package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Some of Slurm's states of a job.
const (
	StateCompleted   = "COMPLETED"
	StateFailed      = "FAILED"
	StateOutOfMemory = "OUT_OF_MEMORY"
)

// stateReasons says why a run that ended in one of Slurm's states was cut short.
var stateReasons = map[string]string{
	StateFailed:      "it failed",
	StateOutOfMemory: "it ran out of memory",
	"TIMEOUT":        "it ran out of time",
	"DEADLINE":       "it reached its deadline",
	"CANCELLED":      "it was cancelled",
	"PREEMPTED":      "it was preempted",
	"REQUEUED":       "it was requeued",
	"NODE_FAIL":      "a node failed",
}

// MarkStale notes nodes whose measurement stopped before the job ended.
func (r *Report) MarkStale(nodes []string) {
	r.AddLargeGap("the record of " + show.Abridge(nodes) + " is stale: the node or its recorder stopped before the job ended")
}

// MarkState records the state in which Slurm says that the job ended, which the recorder cannot see.
func (r *Report) MarkState(state string) {
	const exitedWithOne = unix.WaitStatus(1 << 8)
	switch state {
	case StateCompleted:
		r.MarkEnded(0, false)
	case StateFailed:
		r.MarkEnded(exitedWithOne, false)
	case StateOutOfMemory:
		r.MarkEnded(unix.WaitStatus(unix.SIGKILL), false)
	default:
		r.MarkEnded(0, true)
	}
}

// RanOutOfMemory reports whether the kernel or Slurm says so. state is Slurm's, and is empty if Slurm did not say.
func (r *Report) RanOutOfMemory(state string) bool { return r.OOM != nil || state == StateOutOfMemory }

// NeedText is [Report.PeakText], except that a job which ran out of memory needed more than it was seen to use.
func (r *Report) NeedText(state string) string {
	if r.Bytes != nil && r.RanOutOfMemory(state) {
		return "at least " + size.Format(*r.Bytes)
	}
	return r.PeakText()
}

// Cover raises a suggestion so that it is enough for another run too. If that run has no suggestion, it covers the run's peak.
func (q *Request) Cover(other *Report) {
	if q.SuggestedMem == nil {
		return
	}
	run := *other
	if run.SuggestedMem == nil {
		run.suggest(other.Basis)
	}
	if q.SuggestedMemPerCPU != nil {
		// A run without a suggestion per CPU is taken to have as many CPUs.
		scaled := (*run.SuggestedMem**q.SuggestedMemPerCPU + *q.SuggestedMem - 1) / *q.SuggestedMem
		q.SuggestedMemPerCPU = maxSuggestion(q.SuggestedMemPerCPU, cmp.Or(run.SuggestedMemPerCPU, &scaled))
	}
	q.SuggestedMem = maxSuggestion(q.SuggestedMem, run.SuggestedMem)
}

// Options returns the suggestion as options of sbatch. The form that the job used comes first.
func (q Request) Options() string {
	if q.PerCPU || q.SuggestedMemPerCPU == nil {
		return q.option()
	}
	return fmt.Sprintf("%s, or --mem-per-cpu=%s", q.option(), q.SuggestedMemPerCPU)
}

// Recorded is what the summary of a recorded job shows beside its report.
type Recorded struct {
	// State is Slurm's, and is empty if Slurm did not say.
	State   string
	Running bool
	// SlurmFigure is the memory that Slurm recorded, in words.
	SlurmFigure string
	// Nodes has the report on each node that has a record.
	Nodes []Part
	// Notes end the summary.
	Notes []Line
}

// Line is a labelled line of a summary.
type Line struct{ Label, Text string }

// RecordedSummary is [Report.Summary] for a job that was recorded. It begins with the request, since that is what the reader has
// come for.
func (r *Report) RecordedSummary(job Recorded) string {
	var l lines
	r.describeUse(&l, job)
	describeNodes(&l, job.Nodes)
	switch {
	case r.killedBelowLimit():
		l.addPlain("next time: no suggestion, since the job was below its limit: a step's own --mem, or the node, had too little")
	case r.RanOutOfMemory(job.State) && r.Requested != nil && (r.OOM == nil || r.OOM.Limit == nil || *r.OOM.Limit >= *r.Requested):
		l.addPlain("next time: more than " + size.Format(*r.Requested) + " a node")
	case r.SuggestedMem != nil:
		l.addPlain("next time: " + r.Options())
	case job.Running:
		l.addPlain("next time: known when the job has ended")
	default:
		l.addPlain("next time: no suggestion")
	}
	r.describeBasis(&l)
	r.describeParts(&l)
	why := ""
	switch {
	case job.Running || !r.CutShort:
	case r.OOM != nil || job.State == "":
		why = r.whyCutShort()
	default:
		why = cmp.Or(stateReasons[job.State], "it ended as "+job.State)
	}
	r.describeEnding(&l, why)
	for _, note := range job.Notes {
		l.add(note.Label, note.Text)
	}
	return l.String()
}

// killedBelowLimit reports whether the job had an OOM kill that its own limit cannot have caused.
func (r *Report) killedBelowLimit() bool {
	e := r.OOM
	return e != nil && e.Limit != nil && e.Peak != nil && *e.Peak < *e.Limit-accounting.Tolerance(*e.Limit)
}

func (r *Report) describeUse(l *lines, job Recorded) {
	text := "needed " + r.NeedText(job.State)
	switch {
	case r.Bytes == nil:
		text = "too little was seen to tell what it needed"
	case r.Requested != nil:
		text += fmt.Sprintf(" (%d%%)", r.percent(*r.Bytes))
	}
	if job.Running && r.Bytes != nil {
		text += " so far"
	}
	if r.Requested != nil {
		text = "asked for " + size.Format(*r.Requested) + " a node, " + text
	}
	if job.SlurmFigure != "" {
		text += "; Slurm recorded " + job.SlurmFigure
	}
	l.addPlain(text)
}

// describeNodes adds a line for each of the nodes with the highest peaks.
func describeNodes(l *lines, nodes []Part) {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n Part) bool { return n.Report.Bytes == nil })
	slices.SortStableFunc(nodes, func(a, b Part) int { return cmp.Compare(*b.Report.Bytes, *a.Report.Bytes) })
	named := nodes[:min(len(nodes), show.MaxNamed)]
	labels, width := make([]string, len(named)), 0
	for i, node := range named {
		labels[i] = show.Text(node.Node) + " " + size.Format(*node.Report.Bytes)
		width = max(width, show.Width(labels[i]))
	}
	for i, node := range named {
		// The recorder's timeline comes from its polls, so it is worth showing however few samples there are.
		l.addPlain(strings.TrimSpace(show.PadRight(labels[i], width) + " " + node.Report.Timeline.Bars()))
	}
	if rest := nodes[len(named):]; len(rest) > 0 {
		l.addPlain(fmt.Sprintf("and %d more, down to %s", len(rest), size.Format(*rest[len(rest)-1].Report.Bytes)))
	}
}
