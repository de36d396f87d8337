package report

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
)

// mostNamed is how many nodes a line of the summary names.
const mostNamed = 6

// Part is the report on one node of a Slurm job.
type Part struct {
	Node string
	// Job is the number of the component, in a heterogeneous job.
	Job string
	// Report is nil if the node was not seen, and WhyMissing then gives the reason.
	Report     *Report
	WhyMissing string
}

// Merge describes the node with the highest peak, and suggests enough for every node.
func Merge(parts []Part) *Report {
	whole := Report{Version: Version, Peak: peak.Peak{Source: peak.None}}
	for _, part := range parts {
		if r := part.Report; r != nil && orZero(r.Bytes) > orZero(whole.Bytes) {
			whole, whole.PeakNode = *r, part.Node
		}
	}
	whole.Gaps, whole.Complete, whole.Exact = []string{}, true, true
	whole.SuggestedMem, whole.SuggestedMemPerCPU = new(Mebibytes(0)), new(Mebibytes(0))
	var unseen []string
	var whyMissing string
	for _, part := range parts {
		r := part.Report
		if r == nil {
			unseen, whyMissing = append(unseen, part.Node), cmp.Or(whyMissing, part.WhyMissing)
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
		whole.SuggestedMem = enoughForBoth(whole.SuggestedMem, r.SuggestedMem)
		whole.SuggestedMemPerCPU = enoughForBoth(whole.SuggestedMemPerCPU, r.SuggestedMemPerCPU)
		whole.OOM, whole.Limit = cmp.Or(whole.OOM, r.OOM), cmp.Or(whole.Limit, r.Limit)
	}
	if len(unseen) > 0 {
		whole.Missed(fmt.Sprintf("could not see %s: %s", abridge(unseen), whyMissing))
	}
	return &whole
}

func enoughForBoth(a, b *Mebibytes) *Mebibytes {
	if a == nil || b == nil {
		return nil
	}
	return new(max(*a, *b))
}

// EndAs gives a merged report the command's ending, from the report of the process that ran the command.
func (r *Report) EndAs(local *Report) {
	r.Host, r.Seconds, r.ExitCode, r.Signal = local.Host, local.Seconds, local.ExitCode, local.Signal
	r.Limit, r.OOM = cmp.Or(r.Limit, local.Limit), cmp.Or(r.OOM, local.OOM)
	r.CutShort = local.CutShort || r.failed()
	if r.failed() || r.ExitCode == nil {
		r.withhold()
	}
}

func abridge(items []string) string {
	if len(items) > mostNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:mostNamed], ", "), len(items)-mostNamed)
	}
	return strings.Join(items, ", ")
}
