package show

import (
	"bytes"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	idWidth      = 40
	commandWidth = 28 // with the usual ids, a row of jobs fits 80 columns
	detailWidth  = 46
	lowerBound   = "≥"
	unknown      = "?"
)

// Table writes one row for each job.
func Table(w io.Writer, report *accounting.Report) error {
	return writeColumns(w, func(page io.Writer) {
		writeJobs(page, report.Jobs)
		writeLegend(page, report.Jobs)
	})
}

// Details writes each job with what its memory is made of, its processes and its segments.
func Details(w io.Writer, report *accounting.Report) error {
	return writeColumns(w, func(page io.Writer) {
		for _, job := range report.Jobs {
			writeJobs(page, []accounting.Job{job})
			if job.Breakdown != nil {
				fmt.Fprintf(page, "\nNeed: %s\n", Parts(*job.Breakdown))
			}
			writeProcesses(page, job)
			writeSegments(page, job.Segments)
		}
		writeLegend(page, report.Jobs)
	})
}

// Parts says what a need is made of, as in "700 MiB shared + 9 MiB private + 300 KiB page tables".
func Parts(memory accounting.Breakdown) string {
	var parts []string
	add := func(bytes int64, name string) {
		if bytes > 0 {
			parts = append(parts, size.Format(bytes)+" "+name)
		}
	}
	add(memory.Segments, "shared")
	add(memory.Private, "private")
	add(memory.Hugetlb, "hugetlb")
	add(memory.Swap, "swapped")
	add(memory.DirtyFiles, "unwritten files")
	add(memory.PageTables, "page tables")
	return strings.Join(parts, " + ")
}

// writeColumns aligns the tab-separated cells that fill writes.
func writeColumns(w io.Writer, fill func(page io.Writer)) error {
	var text bytes.Buffer
	page := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fill(page)
	if err := page.Flush(); err != nil {
		return err
	}
	_, err := text.WriteTo(w)
	return err
}

func writeJobs(page io.Writer, jobs []accounting.Job) {
	const row = "%s\t%5v\t%9s\t%9s\t%8s\t%s\n"
	fmt.Fprintf(page, row, "JOB", "PROCS", "TOTAL", "NEED", "RSS SUM", "COMMAND")
	for _, job := range jobs {
		fmt.Fprintf(page, row, clip(job.ID, idWidth), len(job.Processes), figure(job.Total, job.Exact),
			figure(job.Need, job.Exact), figure(job.RSSSum, true), clip(withoutDirectory(job.Command), commandWidth))
	}
}

func writeProcesses(page io.Writer, job accounting.Job) {
	const row = "%v\t%8s\t%8s\t%s\n"
	fmt.Fprintf(page, "\n"+row, "PID", "PSS", "RSS", "COMMAND")
	for _, p := range job.Processes {
		fmt.Fprintf(page, row, p.PID, figure(p.PSS, true), figure(p.RSS, true), clip(withoutDirectory(p.Command), detailWidth))
	}
	for _, missing := range job.Missing {
		fmt.Fprintf(page, "Could not read %d: %s\n", missing.PID, Text(missing.Reason))
	}
}

func writeSegments(page io.Writer, segments []accounting.Segment) {
	if len(segments) == 0 {
		return
	}
	const row = "%s\t%9s\t%5v\t%10v\t%s\n"
	fmt.Fprintf(page, "\n"+row, "SEGMENT", "RESIDENT", "PROCS", "OTHER JOBS", "NAME")
	for _, s := range segments {
		fmt.Fprintf(page, row, s.Kind, figure(&s.Resident, s.Exact), len(s.Holders), len(s.SharedWith), clip(s.Name, detailWidth))
	}
}

// writeLegend explains the marks on figures, if there are any.
func writeLegend(page io.Writer, jobs []accounting.Job) {
	if !slices.ContainsFunc(jobs, func(job accounting.Job) bool { return !job.Exact }) {
		return
	}
	fmt.Fprintf(page, "\n%s is a lower bound and %s is unknown.\n", lowerBound, unknown)
	unread, unsized := 0, false
	for _, job := range jobs {
		unread += len(job.Missing)
		unsized = unsized || slices.ContainsFunc(job.Segments, func(s accounting.Segment) bool { return !s.Exact })
	}
	if unread > 0 {
		fmt.Fprintf(page, "Incomplete: %s could not be read. Other users' can be read only by root.\n",
			Count(unread, "process", "processes"))
	}
	if unsized {
		fmt.Fprintln(page, "Only root can see the whole of a segment that has no name and no open descriptor.")
	}
}

func figure(bytes *int64, exact bool) string {
	switch {
	case bytes == nil:
		return unknown
	case exact:
		return size.Format(*bytes)
	default:
		return lowerBound + size.Format(*bytes)
	}
}

// withoutDirectory leaves more of a narrow column to the program's name and arguments.
func withoutDirectory(command string) string {
	program, _, _ := strings.Cut(command, " ")
	if !filepath.IsAbs(program) {
		return command
	}
	return filepath.Base(program) + command[len(program):]
}
