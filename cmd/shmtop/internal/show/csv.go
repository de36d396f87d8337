package show

import (
	"encoding/csv"
	"io"
	"strconv"
	"strings"

	"github.com/onecopy-hpc/onecopy/accounting"
)

var csvHeader = strings.Fields(`time host id kind user processes total_bytes need_bytes pss_bytes rss_sum_bytes
	complete exact charged_bytes reclaimable_bytes unreclaimable_bytes peak_bytes limit_bytes oom_kills command`)

// CSV writes a series of reports under one header, with a row for each job. An unknown figure is an empty cell.
type CSV struct {
	started bool
}

// Write writes the rows of one report, after the header if this is the first.
func (c *CSV) Write(w io.Writer, report *accounting.Report) error {
	var rows [][]string
	if !c.started {
		rows = append(rows, csvHeader)
		c.started = true
	}
	for _, job := range report.Jobs {
		cgroup := CgroupOf(job)
		rows = append(rows, []string{
			report.Time.Format("2006-01-02T15:04:05.000Z07:00"), TextCell(report.Host),
			TextCell(job.ID), string(job.Kind), TextCell(job.User), strconv.Itoa(len(job.Processes)),
			NumberCell(job.Total), NumberCell(job.Need), NumberCell(job.PSS), NumberCell(job.RSSSum),
			strconv.FormatBool(job.Complete), strconv.FormatBool(job.Exact),
			NumberCell(cgroup.Charged), NumberCell(cgroup.Reclaimable), NumberCell(cgroup.Unreclaimable),
			NumberCell(cgroup.Peak), NumberCell(cgroup.Limit), NumberCell(cgroup.OOMKills), TextCell(job.Command),
		})
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// NumberCell returns a figure for CSV, which is empty if the figure is unknown.
func NumberCell(n *int64) string {
	if n == nil {
		return ""
	}
	return strconv.FormatInt(*n, 10)
}

// TextCell escapes text, and puts an apostrophe before text that a spreadsheet would run as a formula.
func TextCell(raw string) string {
	text := Text(raw)
	if strings.IndexAny(strings.TrimSpace(text), "=+-@") == 0 {
		return "'" + text
	}
	return text
}
