package live

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/onecopy-hpc/onecopy/accounting"
)

// order is a way to sort jobs, named after its column.
type order struct {
	column string
	// rank is larger for jobs that come first. Jobs are in order of ID where it is nil.
	rank func(job *accounting.Job, nodeMemory int64) float64
}

var orders = []order{
	{titleTotal, func(job *accounting.Job, _ int64) float64 { return total(job).rank() }},
	{titleNeed, func(job *accounting.Job, _ int64) float64 { return need(job).rank() }},
	{titleRSS, func(job *accounting.Job, _ int64) float64 { return rssSum(job).rank() }},
	{titleSaves, func(job *accounting.Job, _ int64) float64 { return saving(job).rank() }},
	{titleFullness, fullness},
	{titleJob, nil},
}

func (m *model) sortRows() {
	rank, memory := orders[m.order].rank, m.report.Memory
	slices.SortFunc(m.rows, func(a, b *accounting.Job) int {
		if m.upward {
			a, b = b, a
		}
		if rank == nil {
			return strings.Compare(a.ID, b.ID)
		}
		return cmp.Or(cmp.Compare(rank(b, memory), rank(a, memory)), cmp.Compare(need(b).rank(), need(a).rank()),
			strings.Compare(a.ID, b.ID))
	})
}

// matches reports whether each word of a filter is one of the job's pids, or is in its text in any case.
func matches(job *accounting.Job, filter string) bool {
	for word := range strings.FieldsSeq(strings.ToLower(filter)) {
		has := func(text string) bool { return strings.Contains(strings.ToLower(text), word) }
		inProcess := func(p accounting.Process) bool { return strconv.Itoa(p.PID) == word || has(p.Command) }
		if !has(job.ID) && !has(job.User) && !has(job.Command) && !slices.ContainsFunc(job.Processes, inProcess) {
			return false
		}
	}
	return true
}
