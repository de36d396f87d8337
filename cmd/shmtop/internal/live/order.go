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
	// sortKey is larger for jobs that come first. If it is nil, jobs are sorted by ID.
	sortKey func(job *accounting.Job, nodeMemory int64) float64
}

var orders = []order{
	{titleTotal, func(job *accounting.Job, _ int64) float64 { return total(job).sortKey() }},
	{titleNeed, func(job *accounting.Job, _ int64) float64 { return need(job).sortKey() }},
	{titleRSS, func(job *accounting.Job, _ int64) float64 { return rssSum(job).sortKey() }},
	{titleSaves, func(job *accounting.Job, _ int64) float64 { return saving(job).sortKey() }},
	{titleFullness, fullness},
	{titleJob, nil},
}

func (m *model) sortRows() {
	rank, memory := orders[m.order].sortKey, m.report.Memory
	slices.SortFunc(m.rows, func(a, b *accounting.Job) int {
		if m.reversed {
			a, b = b, a
		}
		if rank == nil {
			return strings.Compare(a.ID, b.ID)
		}
		return cmp.Or(cmp.Compare(rank(b, memory), rank(a, memory)), cmp.Compare(need(b).sortKey(), need(a).sortKey()),
			strings.Compare(a.ID, b.ID))
	})
}

// matches reports whether every word of a filter is one of the job's pids, or occurs in its ID, user or commands. Case
// is ignored.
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
