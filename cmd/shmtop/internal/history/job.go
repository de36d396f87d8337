// Package history answers shmtop report from the records of Slurm jobs.
//
// [Find] looks up jobs and arrays by their ids, and [Rank] orders a period's jobs, users or accounts by the memory that they wasted.
// Both add what Slurm knows of how each job ended (outcome.go). Each result can be written as text, JSON or CSV.
package history

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/internal/oom"
)

// Version is the version of the JSON that shmtop report prints. Keys may be added, and none may change its meaning.
const Version = 1

// Job is one run of a job, a task of an array or a component. Its figures are those of the node with the highest peak.
type Job struct {
	ID        string `json:"id"`
	Number    string `json:"number"`
	Cluster   string `json:"cluster"`
	Name      string `json:"name"`
	User      string `json:"user"`
	UID       int    `json:"uid"`
	Account   string `json:"account"`
	Partition string `json:"partition"`
	Restarts  int    `json:"restarts"`
	// State is nil if Slurm did not say. Running stays true until the last record is saved.
	State   *string   `json:"state"`
	Running bool      `json:"running"`
	Start   time.Time `json:"start"`
	Updated time.Time `json:"updated"`
	Seconds float64   `json:"seconds"`
	Peak    *int64    `json:"peak_bytes"`
	report.Request
	Breakdown *accounting.Breakdown `json:"peak_breakdown"`
	Exact     bool                  `json:"exact"`
	Complete  bool                  `json:"complete"`
	Gaps      []string              `json:"gaps"`
	CutShort  bool                  `json:"cut_short"`
	OOM       *oom.Event            `json:"oom,omitempty"`
	// EarlierPeak is the highest peak of the job's runs before a requeue.
	EarlierPeak *int64 `json:"earlier_runs_peak_bytes,omitempty"`
	SlurmMaxRSS *int64 `json:"slurm_max_rss_bytes"`
	SlurmTotal  *int64 `json:"slurm_total_bytes"`
	Waste
	Nodes []Node `json:"nodes"`

	report *report.Report
	stale  bool
}

// Waste is the memory that was allocated over time, and how much of it was above the peak.
type Waste struct {
	RequestedGiBHours float64 `json:"requested_gib_hours"`
	WastedGiBHours    float64 `json:"wasted_gib_hours"`
}

// Node is what a job used on one node. Only the name is set for a node that has no record.
type Node struct {
	Name      string            `json:"name"`
	Peak      *int64            `json:"peak_bytes"`
	Requested *int64            `json:"requested_bytes"`
	Complete  bool              `json:"complete"`
	Timeline  *peak.Timeline    `json:"timeline,omitempty"`
	Growth    []record.Growth   `json:"growth,omitempty"`
	Leftovers []record.Leftover `json:"leftovers,omitempty"`

	report *report.Report
}

// newJob combines a run with what Slurm says of it. earlier has the job's runs before a requeue.
func newJob(run *record.Summary, earlier []*record.Summary, slurm outcome) *Job {
	who, r := run.Job, new(*run.Report)
	j := &Job{
		ID: who.ID, Number: who.Number, Cluster: who.Cluster, Name: who.Name, User: userName(who), UID: who.UID, Account: who.Account,
		Partition: who.Partition, Restarts: who.Restarts, Running: run.Running, Start: run.Start, Updated: run.Updated, Seconds: r.Seconds,
		SlurmMaxRSS: unlessZero(slurm.MaxRSS), SlurmTotal: unlessZero(slurm.Total), Nodes: nodesOf(run), report: r, stale: len(run.Stale) > 0,
	}
	if slurm.state != "" {
		j.State = &slurm.state
		// A job has no cgroup on a node between its steps, so its records may look final.
		j.Running = j.Running || !slurm.ended()
	}
	if j.Running {
		r.MarkRunning()
	} else if slurm.ended() {
		r.MarkState(slurm.state)
	}
	// A job that restarts from a checkpoint may have needed most in its first run.
	for _, before := range earlier {
		r.Cover(before.Report)
		j.EarlierPeak = higher(j.EarlierPeak, before.Report.Bytes)
	}
	j.Peak, j.Request, j.Breakdown, j.OOM = r.Bytes, r.Request, r.Breakdown, r.OOM
	j.Exact, j.Complete, j.Gaps, j.CutShort = r.Exact, r.Complete, r.Gaps, r.CutShort
	j.RequestedGiBHours, j.WastedGiBHours = run.GiBHours()
	return j
}

func nodesOf(run *record.Summary) []Node {
	var nodes []Node
	for _, records := range run.ByNode() {
		r := record.NodeReport(records)
		node := Node{Name: records[0].Node, Peak: r.Bytes, Requested: r.Requested, Timeline: &r.Timeline, report: r}
		node.Complete = r.Complete && !slices.Contains(run.Stale, node.Name)
		for _, part := range records {
			node.Growth = append(node.Growth, part.Growth...)
			node.Leftovers = append(node.Leftovers, part.Leftovers...)
		}
		nodes = append(nodes, node)
	}
	for _, name := range run.Missing {
		nodes = append(nodes, Node{Name: name})
	}
	return nodes
}

// userName falls back on the uid, since a record has no name if the controller did not answer.
func userName(job record.Job) string { return cmp.Or(job.User, strconv.Itoa(job.UID)) }

func unlessZero(bytes int64) *int64 {
	if bytes == 0 {
		return nil
	}
	return &bytes
}

func higher(a, b *int64) *int64 {
	if a == nil || b != nil && *b > *a {
		return b
	}
	return a
}

// state returns Slurm's state, or "".
func (j *Job) state() string { return *cmp.Or(j.State, new("")) }

func (j *Job) outOfMemory() bool { return j.report.RanOutOfMemory(j.state()) }

func (j *Job) needText() string { return j.report.NeedText(j.state()) }
