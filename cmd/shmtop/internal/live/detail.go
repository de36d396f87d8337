package live

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/internal/diagnosis"
)

// detailSections returns the page that shows the opened job.
func (m *model) detailSections() []section {
	job, width := m.selected, m.width
	title := escape(job.ID)
	if job.User != "" {
		title += " of " + escape(job.User)
	}
	if m.hasEnded() {
		title += ", as last seen"
	}
	return []section{
		titled(title, width, m.summary(job)),
		titled("Need over time", width, m.graph(clamp(m.bodyHeight()/5, 3, maxGraphHeight))),
		titled("Ranks", width, rankLines(m.runs[job.ID], width)),
		titled(show.Count(len(job.Segments), "segment", "segments"), width, segmentLines(job, width)),
		titled(show.Processes(len(job.Processes)), width, processLines(job, width)),
	}
}

func (m *model) summary(job *accounting.Job) []string {
	const labelWidth = 9
	var lines []string
	add := func(label, format string, values ...any) {
		lines = append(lines, labelled(label, labelWidth, fmt.Sprintf(format, values...), m.width)...)
	}
	add("Command", "%s", show.Truncate(command(job.Command), 2*m.width))
	add("Total", "%s; RSS adds up to %s and sharing saves %s", total(job), rssSum(job), saving(job))
	if job.Breakdown != nil {
		add("Need", "%s = %s", amount{job.Need, job.Exact}, show.Parts(*job.Breakdown))
	}
	if group := job.Cgroup; group != nil {
		known := func(bytes *int64) amount { return amount{bytes, true} }
		add("Cgroup", "%s charged, %s of it reclaimable; peak %s; swap %s",
			known(group.Charged), known(group.Reclaimable), known(group.Peak), known(group.Swap))
		if group.Limit != nil {
			add("Limit", "%s, from %s", known(group.Limit), escape(group.LimitedBy))
		}
		if kills := group.OOMKills; kills != nil && *kills > 0 {
			add("OOM", "%s killed for lack of memory", show.Count(int(*kills), "process was", "processes were"))
		}
	}
	if len(job.Missing) > 0 {
		add("Missing", "%s could not be read, such as %d: %s", show.Processes(len(job.Missing)),
			job.Missing[0].PID, escape(job.Missing[0].Reason))
	}
	if slices.ContainsFunc(job.Segments, func(s accounting.Segment) bool { return !s.Exact }) {
		add("At least", "the whole of a segment marked ≥ cannot be seen; root can see it")
	}
	return lines
}

func processLines(job *accounting.Job, width int) []string {
	type process = accounting.Process
	// Processes are sorted by pid, so that ranks of nearly the same size do not trade places with each sample.
	processes := slices.SortedFunc(slices.Values(job.Processes), func(a, b process) int { return cmp.Compare(a.PID, b.PID) })
	return table[process]{
		{"PID", 7, true, 0, func(p process) string { return strconv.Itoa(p.PID) }},
		{"PSS", sizeWidth, true, 0, func(p process) string { return show.Figure(p.PSS, true) }},
		{"PRIVATE", sizeWidth, true, 2, func(p process) string { return show.Figure(p.Private, true) }},
		{"RSS", sizeWidth, true, 1, func(p process) string { return show.Figure(p.RSS, true) }},
		{"PEAK RSS", sizeWidth, true, 3, func(p process) string { return show.Figure(p.HighWater, true) }},
		{"COMMAND", 16, false, 0, func(p process) string { return command(cmp.Or(p.Command, p.Name)) }},
	}.lines(processes, width)
}

func segmentLines(job *accounting.Job, width int) []string {
	type segment = accounting.Segment
	return table[segment]{
		{"KIND", 9, false, 1, func(s segment) string { return fmt.Sprint(s.Kind) }},
		{"RESIDENT", sizeWidth, true, 0, func(s segment) string { return show.Figure(&s.Resident, s.Exact) }},
		{"PROCS", 5, true, 2, func(s segment) string { return strconv.Itoa(len(s.Holders)) }},
		{"SHARED WITH", max(width/5, 14), false, 3, func(s segment) string {
			if s.SharedWithCount > 1 {
				return show.Count(s.SharedWithCount, "job", "jobs")
			}
			return cmp.Or(escape(strings.Join(s.SharedWith, "")), "-")
		}},
		{"NAME", 16, false, 0, func(s segment) string { return escape(s.Name) }},
	}.lines(job.Segments, width)
}

func rankLines(runs []diagnosis.Run, width int) []string {
	type rank = diagnosis.Rank
	columns := table[rank]{
		{"RANK", 5, true, 0, func(r rank) string { return strconv.Itoa(r.Number()) }},
		{"PID", 7, true, 5, func(r rank) string { return strconv.Itoa(r.PID) }},
		{"QUEUE/BUDGET", 17, true, 1, show.Queue},
		{"SENT", 19, true, 4, func(r rank) string { return show.Traffic(r.Sent) }},
		{"RECEIVED", 19, true, 4, func(r rank) string { return show.Traffic(r.Received) }},
		{"QUIET", 8, true, 3, show.Quiet},
		{"STALLS", 8, false, 2, func(r rank) string { return r.StalledSenders() }},
		{"DOING", 34, false, 0, func(r rank) string { return r.Doing() }},
	}
	var lines []string
	for _, run := range runs {
		style := bold
		if len(run.Deadlocked) > 0 {
			style = alarm
		}
		for _, finding := range run.Findings {
			for _, line := range wrap(finding, width) {
				lines = append(lines, style.Styled(line))
			}
		}
		for _, group := range run.Summary(show.Elsewhere) {
			lines = append(lines, wrap(group, width)...)
		}
		lines = append(lines, columns.lines(run.Ranks, width)...)
	}
	return lines
}
