package show

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/diagnosis"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport/status"
)

// Elsewhere describes the ranks that have no status page on this node.
const Elsewhere = "on other nodes"

// Queue returns the size of a rank's unexpected queue and its budget, as in "256 B/16 MiB".
func Queue(r diagnosis.Rank) string { return size.Format(r.Queued) + "/" + size.Format(r.Budget) }

// Traffic returns a number of messages and the bytes in them.
func Traffic(t status.Traffic) string {
	return fmt.Sprintf("%d (%s)", t.Messages, size.Format(t.Bytes))
}

// Quiet returns how long a rank had gone without traffic when it wrote its status page.
func Quiet(r diagnosis.Rank) string {
	return r.Written.Sub(r.LastTraffic).Truncate(time.Second).String()
}

// Ranks prints the ranks of each run. The diagnosis comes last, where a long table does not push it off the screen.
func (l Layout) Ranks(w io.Writer, report *accounting.Report, runs map[string][]diagnosis.Run) error {
	var pages []string
	for _, job := range report.Jobs {
		for _, run := range runs[job.ID] {
			pages = append(pages, l.runPage(job, run))
		}
	}
	if len(pages) == 0 {
		pages = []string{"No ranks of a onecopy job were found.\n"}
		if slices.ContainsFunc(report.Jobs, func(job accounting.Job) bool { return !job.Complete }) {
			pages[0] += "Some processes could not be read; only root sees other users' ranks.\n"
		}
	}
	_, err := io.WriteString(w, strings.Join(pages, "\n"))
	return err
}

func (l Layout) runPage(job accounting.Job, run diagnosis.Run) string {
	var page strings.Builder
	title := Text(fmt.Sprintf("%s, %s: %s", job.ID, Count(run.Size, "rank", "ranks"), job.Command))
	fmt.Fprintln(&page, Truncate(title, cmp.Or(l.Width, maxTextWidth)))
	table := NewGrid(FigureColumn("RANK"), FigureColumn("PID"), FigureColumn("QUEUE/BUDGET"), FigureColumn("SENT"),
		FigureColumn("RECEIVED"), FigureColumn("QUIET"), TextColumn("STALLS"), TextColumn("DOING"))
	for _, r := range run.Ranks {
		table.Add(strconv.Itoa(r.Number()), strconv.Itoa(r.PID), Queue(r), Traffic(r.Sent), Traffic(r.Received),
			Quiet(r), r.StalledSenders(), r.Doing())
	}
	table.Write(&page, l.Width)
	for _, lines := range [][]string{run.Summary(Elsewhere), run.Findings} {
		if len(lines) > 0 {
			fmt.Fprintf(&page, "\n%s\n", ansi.WrapWc(strings.Join(lines, "\n"), l.Width, ""))
		}
	}
	return page.String()
}

// RanksJSON prints the ranks and the diagnosis of each run as JSON.
func RanksJSON(w io.Writer, report *accounting.Report, runs map[string][]diagnosis.Run) error {
	type entry struct {
		ID string `json:"id"`
		diagnosis.Run
	}
	jobs := []entry{}
	for _, job := range report.Jobs {
		for _, run := range runs[job.ID] {
			jobs = append(jobs, entry{job.ID, run})
		}
	}
	return JSON(w, struct {
		Version int       `json:"version"`
		Host    string    `json:"host"`
		Time    time.Time `json:"time"`
		Jobs    []entry   `json:"jobs"`
	}{accounting.ReportVersion, report.Host, report.Time, jobs})
}
