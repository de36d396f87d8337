package report

import (
	"cmp"
	"fmt"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
)

// Part is the report on one node of a Slurm job.
type Part struct {
	Node string
	// Job is the number of the component, in a heterogeneous job.
	Job string
	// Report is nil if the node was not seen, and WhyMissing then gives the reason.
	Report     *Report
	WhyMissing string
}

// Merge combines the reports of several nodes. The result describes the node with the highest peak, and its suggestion
// is enough for every node.
func Merge(parts []Part) *Report {
	whole := Report{Version: Version, Peak: peak.Peak{Source: peak.None}}
	for _, part := range parts {
		if r := part.Report; r != nil && orZero(r.Bytes) > orZero(whole.Bytes) {
			whole = *r
			whole.PeakNode = part.Node
		}
	}
	whole.Gaps = []string{}
	whole.Complete, whole.Exact = true, true
	whole.SuggestedMem, whole.SuggestedMemPerCPU = new(Mebibytes(0)), new(Mebibytes(0))
	var unseen []string
	var whyMissing string
	for _, part := range parts {
		r := part.Report
		if r == nil {
			unseen = append(unseen, part.Node)
			whyMissing = cmp.Or(whyMissing, part.WhyMissing)
			whole.Nodes = append(whole.Nodes, Node{Name: part.Node, Job: part.Job})
			continue
		}
		whole.Nodes = append(whole.Nodes, Node{part.Node, part.Job, r.Bytes, r.Complete})
		for _, gap := range r.Gaps {
			whole.Gaps = append(whole.Gaps, part.Node+": "+gap)
		}
		whole.Complete, whole.Exact = whole.Complete && r.Complete, whole.Exact && r.Exact
		if r.SuggestedMem != nil && whole.SuggestedMem != nil && *r.SuggestedMem > *whole.SuggestedMem {
			whole.Basis, whole.Earlier = r.Basis, r.Earlier
		}
		whole.SuggestedMem = maxSuggestion(whole.SuggestedMem, r.SuggestedMem)
		whole.SuggestedMemPerCPU = maxSuggestion(whole.SuggestedMemPerCPU, r.SuggestedMemPerCPU)
		whole.OOM, whole.Limit = cmp.Or(whole.OOM, r.OOM), cmp.Or(whole.Limit, r.Limit)
	}
	if len(unseen) > 0 {
		whole.AddLargeGap(fmt.Sprintf("could not see %s: %s", show.Abridge(unseen), whyMissing))
	}
	return &whole
}

// maxSuggestion returns the larger of two suggestions, or nil if either is missing.
func maxSuggestion(a, b *Mebibytes) *Mebibytes {
	if a == nil || b == nil {
		return nil
	}
	return new(max(*a, *b))
}

// CopyExit copies how the command ended into a merged report. local is the report of the process that ran the command.
func (r *Report) CopyExit(local *Report) {
	r.Host, r.Seconds, r.ExitCode, r.Signal = local.Host, local.Seconds, local.ExitCode, local.Signal
	r.Limit, r.OOM = cmp.Or(r.Limit, local.Limit), cmp.Or(r.OOM, local.OOM)
	r.CutShort = local.CutShort || r.failed()
	if r.failed() || r.ExitCode == nil {
		r.dropSuggestion()
	}
}
