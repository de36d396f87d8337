package show

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	lowerBound = "≥"
	unknown    = "?"
	none       = "-"
)

// Layout says how tables are laid out.
type Layout struct {
	// Width is the terminal's width in cells, or 0 if rows may be of any length.
	Width int
	// CgroupsOnly shows the figures of the jobs' cgroups, for reports that have no others.
	CgroupsOnly bool
	// Details adds what each job's memory is made of, its processes and its segments.
	Details bool
}

// Table writes a report as a human-readable table.
func (l Layout) Table(w io.Writer, report *accounting.Report) error {
	var page bytes.Buffer
	switch {
	case len(report.Jobs) == 0:
		fmt.Fprintln(&page, "No jobs.")
	case l.CgroupsOnly:
		cgroupGrid(report.Jobs).Write(&page, l.Width)
		if slices.ContainsFunc(report.Jobs, func(job accounting.Job) bool { return job.Cgroup == nil }) {
			fmt.Fprintf(&page, "\n%s is unknown: only a job with a cgroup of its own has these figures.\n", unknown)
		}
	default:
		jobGrid(report.Jobs).Write(&page, l.Width)
		if l.Details {
			for _, job := range report.Jobs {
				l.writeDetails(&page, job)
			}
		}
		writeLegend(&page, report.Jobs)
	}
	_, err := page.WriteTo(w)
	return err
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
	add(memory.TmpfsFiles, "files in tmpfs")
	add(memory.OtherShared, "other shared")
	add(memory.Private, "private")
	add(memory.Hugetlb, "hugetlb")
	add(memory.Swap, "swapped")
	add(memory.Sockets, "sockets")
	add(memory.Kernel, "kernel")
	add(memory.PageTables, "page tables")
	return strings.Join(parts, " + ")
}

// Saved returns how much more memory the job would use if each process had its own copy of the pages that it shares.
func Saved(job accounting.Job) *int64 {
	if !job.Complete || job.RSSSum == nil || job.PSS == nil {
		return nil // the two sums may not cover the same processes
	}
	return new(max(0, *job.RSSSum-*job.PSS))
}

// CgroupOf returns a job's cgroup. For a job without one, it returns a cgroup whose figures are all unknown.
func CgroupOf(job accounting.Job) accounting.Cgroup {
	if job.Cgroup == nil {
		return accounting.Cgroup{}
	}
	return *job.Cgroup
}

func limit(job accounting.Job) string {
	if bytes := CgroupOf(job).Limit; bytes != nil {
		return size.Format(*bytes)
	}
	return none
}

func jobGrid(jobs []accounting.Job) *Grid {
	g := NewGrid(TextColumn("JOB"), FigureColumn("PROCS"), FigureColumn("TOTAL"), FigureColumn("NEED"),
		FigureColumn("LIMIT"), FigureColumn("RSS SUM"), FigureColumn("SAVES"), TextColumn("COMMAND"))
	for _, job := range jobs {
		g.Add(job.ID, strconv.Itoa(len(job.Processes)), Figure(job.Total, job.Exact), Figure(job.Need, job.Exact),
			limit(job), Figure(job.RSSSum, true), Figure(Saved(job), true), WithoutDirectory(job.Command))
	}
	return g
}

func cgroupGrid(jobs []accounting.Job) *Grid {
	g := NewGrid(TextColumn("JOB"), FigureColumn("CHARGED"), FigureColumn("CACHE"), FigureColumn("NEEDED"),
		FigureColumn("PEAK"), FigureColumn("LIMIT"), FigureColumn("OOM"), TextColumn("COMMAND"))
	for _, job := range jobs {
		c := CgroupOf(job)
		g.Add(job.ID, Figure(c.Charged, true), Figure(c.Reclaimable, true), Figure(c.Unreclaimable, true),
			Figure(c.Peak, true), limit(job), cmp.Or(NumberCell(c.OOMKills), unknown), WithoutDirectory(job.Command))
	}
	return g
}

func (l Layout) writeDetails(page io.Writer, job accounting.Job) {
	if job.Breakdown != nil {
		need := "Need: " + Parts(*job.Breakdown)
		if l.Width > 0 && len(need) > l.Width {
			need = strings.ReplaceAll(need, " + ", "\n    + ")
		}
		fmt.Fprintf(page, "\n%s\n", need)
	}
	if c := job.Cgroup; c != nil {
		fmt.Fprintf(page, "\nCgroup: %s\n  %s charged, of which %s is cache; peak %s\n", Text(c.Path),
			Figure(c.Charged, true), Figure(c.Reclaimable, true), Figure(c.Peak, true))
		if c.Limit != nil {
			fmt.Fprintf(page, "  limited to %s by %s\n", limit(job), Text(c.LimitedBy))
		}
		if c.OOMKills != nil && *c.OOMKills > 0 {
			fmt.Fprintf(page, "  %s killed for lack of memory\n", Processes(int(*c.OOMKills)))
		}
	}

	processes := NewGrid(TextColumn("PID"), FigureColumn("PSS"), FigureColumn("RSS"), TextColumn("COMMAND"))
	for _, p := range job.Processes {
		processes.Add(strconv.Itoa(p.PID), Figure(p.PSS, true), Figure(p.RSS, true), WithoutDirectory(p.Command))
	}
	fmt.Fprintln(page)
	processes.Write(page, l.Width)
	for _, missing := range job.Missing {
		fmt.Fprintf(page, "Could not read %d: %s\n", missing.PID, Text(missing.Reason))
	}

	if len(job.Segments) > 0 {
		segments := NewGrid(TextColumn("SEGMENT"), FigureColumn("RESIDENT"), FigureColumn("PROCS"),
			FigureColumn("OTHER JOBS"), TextColumn("NAME"))
		for _, s := range job.Segments {
			segments.Add(string(s.Kind), Figure(&s.Resident, s.Exact), strconv.Itoa(len(s.Holders)),
				strconv.Itoa(s.SharedWithCount), s.Name)
		}
		fmt.Fprintln(page)
		segments.Write(page, l.Width)
	}
}

// writeLegend explains the marks on figures, if there are any.
func writeLegend(page io.Writer, jobs []accounting.Job) {
	if !slices.ContainsFunc(jobs, func(job accounting.Job) bool { return !job.Exact }) {
		return
	}
	fmt.Fprintf(page, "\n%s is a lower bound and %s is unknown.\n", lowerBound, unknown)
	reason, unsized := "", false
	for _, job := range jobs {
		if len(job.Missing) > 0 {
			reason = job.Missing[0].Reason
		}
		unsized = unsized || slices.ContainsFunc(job.Segments, func(s accounting.Segment) bool { return !s.Exact })
	}
	if unread := unreadProcesses(jobs); unread > 0 {
		fmt.Fprintf(page, "Incomplete: %s could not be read (%s).\n", Processes(unread), Text(reason))
	}
	if unsized {
		fmt.Fprintln(page, "Only root can see the whole of a segment with no name and no open descriptor.")
	}
}

// Figure formats a size that may be unknown or a lower bound.
func Figure(bytes *int64, exact bool) string {
	switch {
	case bytes == nil:
		return unknown
	case exact:
		return size.Format(*bytes)
	default:
		return lowerBound + size.Format(*bytes)
	}
}

// WithoutDirectory removes the directory from a command line's program, so that a narrow column shows its name and
// arguments.
func WithoutDirectory(command string) string {
	program, _, _ := strings.Cut(command, " ")
	if !filepath.IsAbs(program) {
		return command
	}
	return filepath.Base(program) + command[len(program):]
}
