package history

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
)

const (
	jobColumns = `id user account partition state running start seconds nodes requested_bytes peak_bytes suggested_mem
		suggested_mem_per_cpu exact complete cut_short oom_kills slurm_max_rss_bytes slurm_total_bytes requested_gib_hours
		wasted_gib_hours name`
	groupColumns = `jobs oom_jobs requested_gib_hours wasted_gib_hours`
)

// Rows returns a header and a row for each job, as cells of CSV.
func (f *Found) Rows() [][]string { return jobRows(f.Jobs) }

// Rows returns a header and the ranking's rows, as cells of CSV.
func (r *Ranking) Rows() [][]string {
	if r.by == ByJob {
		return jobRows(r.Jobs)
	}
	rows := [][]string{strings.Fields(string(r.by) + " " + groupColumns)}
	for _, g := range slices.Concat(r.Users, r.Accounts) {
		rows = append(rows, []string{
			show.TextCell(g.Name), strconv.Itoa(g.Jobs), strconv.Itoa(g.OutOfMemory), floatCell(g.RequestedGiBHours), floatCell(g.WastedGiBHours),
		})
	}
	return rows
}

func jobRows(jobs []*Job) [][]string {
	rows := [][]string{strings.Fields(jobColumns)}
	for _, j := range jobs {
		var kills int64
		if j.OOM != nil {
			kills = j.OOM.Kills
		}
		rows = append(rows, []string{
			j.ID, show.TextCell(j.User), show.TextCell(j.Account), show.TextCell(j.Partition), show.TextCell(j.state()),
			strconv.FormatBool(j.Running), j.Start.Format(time.RFC3339), floatCell(j.Seconds), strconv.Itoa(len(j.Nodes)),
			show.NumberCell(j.Requested), show.NumberCell(j.Peak), suggestionCell(j.SuggestedMem), suggestionCell(j.SuggestedMemPerCPU),
			strconv.FormatBool(j.Exact), strconv.FormatBool(j.Complete), strconv.FormatBool(j.CutShort), show.NumberCell(&kills),
			show.NumberCell(j.SlurmMaxRSS), show.NumberCell(j.SlurmTotal), floatCell(j.RequestedGiBHours), floatCell(j.WastedGiBHours),
			show.TextCell(j.Name),
		})
	}
	return rows
}

func floatCell(amount float64) string { return strconv.FormatFloat(amount, 'f', 3, 64) }

func suggestionCell(m *report.Mebibytes) string {
	if m == nil {
		return ""
	}
	return m.String()
}
