package record

import (
	"cmp"
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// staleAfter is the age at which the record of a running job shows that its node or its recorder has stopped.
const staleAfter = 3 * RefreshInterval

// Summary is one run of a job, a task of an array or a component, on all its nodes.
type Summary struct {
	Job Job
	// Start is when the run was first seen on any node, and Updated when it was last seen.
	Start, Updated time.Time
	// Running says that the run goes on, on a node whose record is not stale.
	Running bool
	// Report has the figures of the node with the highest peak: Bytes, Requested and so on. Its suggestion is enough for every node,
	// and is nil if the run has not ended, if it had an OOM kill, or if a node is in Missing or Stale. Nodes lists all nodes.
	Report *report.Report
	// Missing names the job's nodes that have no record. Stale names those whose record stopped before the run ended.
	Missing, Stale []string
	// Records are ordered by node and then by start. A node has several if the recorder lost sight of the run in between.
	Records []*Record
}

// merge derives the run's figures from its records.
func (s *Summary) merge(now time.Time) {
	slices.SortFunc(s.Records, func(a, b *Record) int { return cmp.Or(compareNumbered(a.Node, b.Node), a.Start.Compare(b.Start)) })
	s.Running, s.Missing, s.Stale = false, nil, nil
	var parts []report.Part
	recorded := map[string]bool{}
	for _, records := range s.ByNode() {
		last := records[len(records)-1]
		switch {
		case last.Running && now.Sub(last.Updated) > staleAfter:
			s.Stale = append(s.Stale, last.Node)
		case last.Running:
			s.Running = true
		}
		parts = append(parts, report.Part{Node: last.Node, Report: NodeReport(records)})
		recorded[last.Node] = true
	}
	if !recorded[s.Job.Nodes] { // most jobs have one node, and need no parsing
		nodes, _ := slurm.Expand(s.Job.Nodes) // the list is empty if the controller did not answer
		s.Missing = slices.DeleteFunc(nodes, func(node string) bool { return recorded[node] })
	}
	for _, node := range s.Missing {
		parts = append(parts, report.Part{Node: node, WhyMissing: "no step ran there, or its record is missing"})
	}
	s.Report = report.Merge(parts)
	s.Report.Seconds = max(s.Updated.Sub(s.Start), 0).Round(time.Millisecond).Seconds()
	for _, r := range s.Records {
		s.Report.Requested = cmp.Or(s.Report.Requested, r.Report.Requested)
		s.Report.CutShort = s.Report.CutShort || r.Report.CutShort
	}
	if len(s.Stale) > 0 {
		s.Report.MarkStale(s.Stale)
	}
	if s.Report.Bytes == nil && s.Report.SuggestedMem != nil {
		s.Report.AddLargeGap("no node was measured")
	}
	if s.Running || s.Report.OOM != nil {
		s.Report.MarkRunning()
	}
}

// ByNode returns the records of each node that has any.
func (s *Summary) ByNode() [][]*Record {
	var nodes [][]*Record
	first := 0
	for i, r := range s.Records {
		if i+1 == len(s.Records) || s.Records[i+1].Node != r.Node {
			nodes = append(nodes, s.Records[first:i+1])
			first = i + 1
		}
	}
	return nodes
}

// NodeReport returns one report for the records of a run on one node.
func NodeReport(records []*Record) *report.Report {
	if len(records) == 1 {
		return records[0].Report
	}
	parts := make([]report.Part, len(records))
	for i, r := range records {
		parts[i] = report.Part{Node: "from " + r.Start.Local().Format(time.DateTime), Report: r.Report}
	}
	merged := report.Merge(parts)
	merged.Nodes, merged.PeakNode = nil, ""
	return merged
}

// GiBHours returns the memory that the run held over time, and how much of that was above each node's peak. Nodes whose request or
// peak is unknown add nothing. A run that had an OOM kill wasted nothing, since it needed more than it was seen to use.
func (s *Summary) GiBHours() (requested, wasted float64) {
	for _, records := range s.ByNode() {
		node := NodeReport(records)
		if node.Requested == nil || node.Bytes == nil {
			continue
		}
		hours := max(records[len(records)-1].Updated.Sub(records[0].Start).Hours(), 0)
		requested += float64(*node.Requested) / size.GiB * hours
		if s.Report.OOM == nil {
			wasted += float64(max(*node.Requested-*node.Bytes, 0)) / size.GiB * hours
		}
	}
	return requested, wasted
}
