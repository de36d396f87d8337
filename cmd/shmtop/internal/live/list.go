package live

import (
	"slices"
	"strconv"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
)

const (
	titleJob      = "JOB"
	titleTotal    = "TOTAL"
	titleNeed     = "NEED"
	titleRSS      = "RSS SUM"
	titleSaves    = "SAVES"
	titleFullness = "OF LIMIT"

	sizeWidth = 9 // "≥1023 MiB"
	// The graph under the list, with its title and axis, has a height in this range, or is left out.
	minGraphHeight, maxGraphHeight = 5, 14
)

// graphHeight gives the graph a third of the screen, and more where the jobs leave it free.
func (m *model) graphHeight() int {
	body := m.bodyHeight()
	if m.selected == nil || body/3 < minGraphHeight-1 {
		return 0
	}
	return clamp(max(body/3, body-len(m.rows)-2), minGraphHeight, maxGraphHeight)
}

func (m *model) visibleRows() int { return max(m.bodyHeight()-m.graphHeight()-1, 1) }

// list returns the table of jobs, above the graph of the selected job.
func (m *model) list() []string {
	if len(m.rows) == 0 {
		if m.filter != "" {
			return []string{"No job matches the filter. Esc clears it."}
		}
		return []string{"No jobs."}
	}
	columns := m.jobColumns().fit(m.width - 1)
	lines := []string{" " + columns.header()}
	for _, job := range m.rows[m.top:min(m.top+m.visibleRows(), len(m.rows))] {
		marker := " "
		if job == m.selected {
			marker = accent.Styled("▸")
		}
		lines = append(lines, marker+columns.row(job))
	}
	if height := m.graphHeight(); height > 0 {
		lines = append(resize(lines, m.bodyHeight()-height), rule(m.graphTitle(), m.width))
		lines = append(lines, m.graph(height-1)...)
	}
	return last(lines, m.bodyHeight()) // on a screen of one line, the job matters more than the header
}

func (m *model) graphTitle() string {
	job, verb := m.selected, " needs "
	if m.hasEnded() {
		verb = " last needed "
	}
	title := bold.Styled(show.Truncate(escape(job.ID), m.width/2)) + verb + need(job).String()
	if bytes := limit(job); bytes != nil {
		title += " of its " + show.Figure(bytes, true) + " limit"
	}
	return title
}

func (m *model) jobColumns() table[*accounting.Job] {
	type jobColumn = column[*accounting.Job]
	// The last figures of a job that has ended must not pass for current ones.
	running := func(ended string, cell func(*accounting.Job) string) func(*accounting.Job) string {
		return func(job *accounting.Job) string {
			if job == m.selected && m.hasEnded() {
				return ended
			}
			return cell(job)
		}
	}
	figure := func(title string, dropRank int, of func(*accounting.Job) amount) jobColumn {
		return jobColumn{title, sizeWidth, true, dropRank, running("-", func(job *accounting.Job) string { return of(job).String() })}
	}
	idWidth, barWidth := len(titleJob)+1, clamp(m.width/12, 6, 16)
	for _, job := range m.rows {
		idWidth = max(idWidth, min(len(job.ID), max(m.width/5, 12)))
	}
	idWidth = clamp(m.width-1-columnGap-sizeWidth, 1, idWidth) // narrow the ID before the total is cut off
	figures := []jobColumn{figure(titleTotal, 0, total), figure(titleNeed, 1, need), figure(titleRSS, 3, rssSum), figure(titleSaves, 6, saving)}
	if m.cgroupsOnly() {
		figures = []jobColumn{figure(titleNeed, 0, need), figure("CHARGED", 6, charged)}
	}
	columns := slices.Concat(table[*accounting.Job]{
		{titleJob, idWidth, false, 0, func(job *accounting.Job) string {
			if job == m.selected {
				return highlight.Styled(show.PadRight(show.Truncate(escape(job.ID), idWidth), idWidth))
			}
			return escape(job.ID)
		}},
		{"USER", 8, false, 8, func(job *accounting.Job) string { return escape(job.User) }},
		{"PROCS", 5, true, 7, running("-", func(job *accounting.Job) string { return strconv.Itoa(len(job.Processes)) })},
	}, figures, table[*accounting.Job]{
		{titleFullness, barWidth + len(" 100% RAM"), false, 4, running(warning.Styled("ended"), func(job *accounting.Job) string {
			return gauge(job, m.report.Memory, barWidth)
		})},
		{"COMMAND", clamp(m.width/4-10, 10, 30), false, 5, func(job *accounting.Job) string { return command(job.Command) }},
	})
	for i := range columns {
		if columns[i].title == orders[m.order].column {
			columns[i].title += m.orderMark()
			columns[i].dropRank = min(columns[i].dropRank, 2) // only NEED stays longer than the sorted column
		}
	}
	return columns
}

// orderMark returns the arrow for the sorted column, which points towards its smaller values.
func (m *model) orderMark() string {
	if m.reversed == (orders[m.order].sortKey == nil) {
		return "▾"
	}
	return "▴"
}

// cgroupsOnly reports whether the report has only the cgroups' figures, as with --cgroup-only.
func (m *model) cgroupsOnly() bool {
	return sum(m.report.Jobs, total).bytes == nil && sum(m.report.Jobs, charged).bytes != nil
}

func command(raw string) string { return escape(show.WithoutDirectory(raw)) }
