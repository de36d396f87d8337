package history

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	none = "-"
	// maxNameWidth keeps a job's name from filling the screen.
	maxNameWidth = 60
	timeLayout   = "2006-01-02 15:04"
)

// Text returns a summary of each job and array, for a terminal of some width. A width of 0 means no limit.
func (f *Found) Text(width int) string {
	texts := make([]string, len(f.sections))
	for i, s := range f.sections {
		texts[i] = s.text(width)
	}
	return strings.Join(texts, "\n")
}

func (j *Job) text(int) string {
	recorded := report.Recorded{State: j.state(), Running: j.Running, SlurmFigure: j.slurmFigure(), Notes: j.notes()}
	for _, node := range j.Nodes {
		if node.report != nil {
			recorded.Nodes = append(recorded.Nodes, report.Part{Node: node.Name, Report: node.report})
		}
	}
	heading := headline("Job "+j.ID, j.stateText(), show.Count(len(j.Nodes), "node", "nodes"), duration(j.Seconds), j.owner())
	return heading + j.report.RecordedSummary(recorded)
}

func headline(parts ...string) string { return show.Text(strings.Join(parts, "  ")) + "\n" }

func (j *Job) owner() string {
	if j.Name == "" {
		return j.User
	}
	return j.User + `  "` + show.Truncate(show.Text(j.Name), maxNameWidth) + `"`
}

// stateText returns Slurm's state, or else what the records show, in lower case.
func (j *Job) stateText() string {
	switch {
	case j.State != nil:
		return *j.State
	case j.Running:
		return "running"
	case j.stale:
		return "unknown"
	}
	return "ended"
}

func (j *Job) slurmFigure() string {
	if j.SlurmMaxRSS == nil {
		return ""
	}
	text := size.Format(*j.SlurmMaxRSS)
	if j.SlurmTotal != nil && *j.SlurmTotal > *j.SlurmMaxRSS {
		text += " for the largest task, " + size.Format(*j.SlurmTotal) + " for all"
	}
	return text
}

// notes returns the lines that only a recorded job has.
func (j *Job) notes() []report.Line {
	var growth, leftovers []report.Line
	for _, node := range j.Nodes {
		for _, g := range first(node.Growth, show.MaxNamed) {
			text := fmt.Sprintf("%s: %s, from %s to %s in %s", node.Name, g.What, size.Format(g.From), size.Format(g.To), duration(g.Seconds))
			growth = append(growth, report.Line{Label: "growing", Text: text})
		}
		if len(node.Leftovers) > 0 {
			leftovers = append(leftovers, report.Line{Label: "left behind", Text: node.Name + ": " + leftoversText(node.Leftovers)})
		}
	}
	notes := slices.Concat(abridged(growth), abridged(leftovers))
	add := func(label, text string) { notes = append(notes, report.Line{Label: label, Text: text}) }
	if len(leftovers) > 0 {
		add("", "To remove what is still there, run on each such node: shmtop clean --job "+j.ID)
	}
	if j.Restarts > 0 {
		text := fmt.Sprint("this is run ", j.Restarts+1)
		if j.EarlierPeak != nil {
			text += ", and earlier runs reached " + size.Format(*j.EarlierPeak)
		}
		add("requeued", text)
	}
	if j.Running {
		add("as of", j.Updated.Local().Format(time.DateTime))
	} else if j.State == nil && j.SuggestedMem != nil && !j.CutShort {
		add("", "Slurm did not say how the job ended. If it ended early, a whole run may need more.")
	}
	return notes
}

func abridged(lines []report.Line) []report.Line {
	if len(lines) <= show.MaxNamed {
		return lines
	}
	return append(lines[:show.MaxNamed], report.Line{Text: fmt.Sprintf("and %d more, which --json lists", len(lines)-show.MaxNamed)})
}

// leftoversText gives the sum, and names the largest.
func leftoversText(leftovers []record.Leftover) string {
	var total int64
	var names []string
	for _, l := range slices.SortedFunc(slices.Values(leftovers), func(a, b record.Leftover) int { return cmp.Compare(b.Bytes, a.Bytes) }) {
		total += l.Bytes
		if l.SysVID != nil {
			names = append(names, fmt.Sprint("System V segment ", *l.SysVID))
		} else {
			names = append(names, l.Path)
		}
	}
	return size.Format(total) + " in " + show.Abridge(names)
}

func (a *Array) text(width int) string {
	count := show.Count(a.Tasks, "task", "tasks") + " recorded"
	if a.Running > 0 {
		count += fmt.Sprintf(", %d running", a.Running)
	}
	use := "too little was seen to tell what they needed"
	if a.Max != nil {
		use = fmt.Sprintf("needed: median %s, 95th percentile %s, maximum %s",
			size.Format(*a.Median), size.Format(*a.P95), a.tasks[0].needText())
	}
	if a.Requested != nil {
		use = "asked for " + size.Format(*a.Requested) + " a node, " + use
	}
	var page strings.Builder
	fmt.Fprintf(&page, "%s  %s\n  next time: %s\n\n", headline("Array "+a.ID, count, a.tasks[0].owner()), use, a.advice())
	table := show.NewGrid(show.TextColumn("TASK"), show.TextColumn("STATE"), show.FigureColumn("TIME"), show.FigureColumn("ASKED"),
		show.FigureColumn("NEEDED"), show.FigureColumn("MAXRSS"))
	largest := first(a.tasks, show.MaxNamed)
	for _, j := range largest {
		table.Add(j.ID, j.stateText(), duration(j.Seconds), figure(j.Requested), j.needText(), figure(j.SlurmMaxRSS))
	}
	table.Write(&page, width)
	if rest := a.Tasks - len(largest); rest > 0 {
		fmt.Fprintf(&page, "and %d more that needed no more; --format csv lists all\n", rest)
	}
	if left := a.idsOf((*Job).leftSomething); left != "" {
		fmt.Fprintf(&page, "Shared memory was left behind by %s: see each task's report.\n", left)
	}
	return page.String()
}

func (a *Array) advice() string {
	switch {
	case a.OutOfMemory > 0:
		return "no suggestion, since " + a.idsOf((*Job).outOfMemory) + " ran out of memory"
	case a.SuggestedMem == nil:
		return "no suggestion, since no task has yet been measured to its end without failing"
	case a.Whole < a.Tasks:
		return fmt.Sprintf("%s\n  That covers what was seen. Still running, failed or not measured in full, and so may need more: %s",
			a.Options(), a.idsOf(func(j *Job) bool { return j.SuggestedMem == nil }))
	}
	if short := a.idsOf(func(j *Job) bool { return j.CutShort }); short != "" {
		return a.Options() + "\n  That covers what was seen. Cut short, and so may need more: " + short
	}
	return a.Options()
}

// idsOf names the first few tasks that match.
func (a *Array) idsOf(matches func(*Job) bool) string {
	var ids []string
	for _, j := range a.tasks {
		if matches(j) {
			ids = append(ids, j.ID)
		}
	}
	return show.Abridge(ids)
}

func (j *Job) leftSomething() bool {
	return slices.ContainsFunc(j.Nodes, func(n Node) bool { return len(n.Leftovers) > 0 })
}

// Text returns the ranking as a table, for a terminal of some width. A width of 0 means no limit.
func (r *Ranking) Text(width int) string {
	since := r.Since.Local().Format(timeLayout)
	if r.Total.Jobs == 0 {
		return "No job that matches has been recorded since " + since + ".\n"
	}
	var page strings.Builder
	fmt.Fprintf(&page, "Since %s, %s wasted %s of the %s GiB-hours asked for (%s).\n\n", since, show.Count(r.Total.Jobs, "job", "jobs"),
		gibHours(r.Total.WastedGiBHours), gibHours(r.Total.RequestedGiBHours), r.Total.share())
	if r.by == ByJob {
		r.jobGrid().Write(&page, width)
	} else {
		r.groupGrid().Write(&page, width)
	}
	if r.leftOff > 0 {
		fmt.Fprintf(&page, "and %d more; --top 0 lists all\n", r.leftOff)
	}
	return page.String()
}

func (r *Ranking) jobGrid() *show.Grid {
	table := show.NewGrid(show.FigureColumn("JOB"), show.TextColumn("USER"), show.FigureColumn("WASTED GiB-h"), show.FigureColumn("NODES"),
		show.FigureColumn("TIME"), show.FigureColumn("ASKED"), show.FigureColumn("NEEDED"), show.FigureColumn("NEXT TIME"),
		show.TextColumn("STATE"), show.TextColumn("NAME"))
	for _, j := range r.Jobs {
		next := none
		if j.PerCPU && j.SuggestedMemPerCPU != nil {
			next = j.SuggestedMemPerCPU.String() + "/CPU"
		} else if j.SuggestedMem != nil {
			next = j.SuggestedMem.String()
		}
		table.Add(j.ID, j.User, gibHours(j.WastedGiBHours), strconv.Itoa(len(j.Nodes)), duration(j.Seconds), figure(j.Requested),
			j.needText(), next, j.stateText(), j.Name)
	}
	return table
}

func (r *Ranking) groupGrid() *show.Grid {
	table := show.NewGrid(show.TextColumn(strings.ToUpper(string(r.by))), show.FigureColumn("WASTED GiB-h"),
		show.FigureColumn("ASKED GiB-h"), show.FigureColumn("WASTED"), show.FigureColumn("JOBS"), show.FigureColumn("OOM"))
	for _, g := range slices.Concat(r.Users, r.Accounts) {
		table.Add(cmp.Or(g.Name, none), gibHours(g.WastedGiBHours), gibHours(g.RequestedGiBHours), g.share(), strconv.Itoa(g.Jobs),
			strconv.Itoa(g.OutOfMemory))
	}
	return table
}

func (w Waste) share() string {
	if w.RequestedGiBHours == 0 {
		return none
	}
	return fmt.Sprintf("%.0f%%", 100*w.WastedGiBHours/w.RequestedGiBHours)
}

func figure(bytes *int64) string { return show.Figure(bytes, true) }

func gibHours(amount float64) string { return strconv.FormatFloat(amount, 'f', 2, 64) }

// duration returns a time in its two largest units.
func duration(seconds float64) string {
	const minute, hour, day = 60, 60 * 60, 24 * 60 * 60
	s := int64(seconds + 0.5)
	switch {
	case seconds < 1:
		return fmt.Sprintf("%.1f s", seconds)
	case s < minute:
		return fmt.Sprintf("%d s", s)
	case s < hour:
		return fmt.Sprintf("%d min %02d s", s/minute, s%minute)
	case s < day:
		return fmt.Sprintf("%d h %02d min", s/hour, s%hour/minute)
	}
	return fmt.Sprintf("%d d %02d h", s/day, s%day/hour)
}
