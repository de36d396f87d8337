package diagnosis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// SettleTime is how long a rank's status page must have stayed the same before its waits count. Ranks write their
	// pages at different moments, so more recent waits could form a cycle that never existed.
	SettleTime = time.Second
	// maxGroups keeps a summary short when all ranks are doing different things.
	maxGroups = 12
)

// Run is the diagnosis of one parallel program, as far as its ranks were observed.
type Run struct {
	ID   string `json:"run"`
	Size int    `json:"size"`
	// Ranks are the observed ranks, in order. Unseen has the ranges of the others, which are on other nodes.
	Ranks  []Rank `json:"ranks"`
	Unseen string `json:"unseen"`
	// Groups are in order of size, largest first.
	Groups []Group `json:"groups"`
	// Deadlocked are the ranks that wait only for each other, or for ranks that do.
	Deadlocked []int `json:"deadlocked"`
	// Findings are sentences for the user, the most serious first. They have no control characters.
	Findings []string `json:"findings"`

	byNumber map[int]*Rank
}

// Group is a set of ranks that are doing the same thing.
type Group struct {
	Ranks []int  `json:"ranks"`
	Doing string `json:"doing"`
}

// Diagnose sorts ranks by the program that they belong to, and diagnoses each program.
func Diagnose(ranks []Rank) []Run {
	byRun := map[string][]Rank{}
	for _, r := range ranks {
		byRun[r.Run] = append(byRun[r.Run], r)
	}
	var runs []Run
	for _, id := range slices.Sorted(maps.Keys(byRun)) {
		runs = append(runs, diagnose(id, byRun[id]))
	}
	return runs
}

func diagnose(id string, ranks []Rank) Run {
	slices.SortFunc(ranks, func(a, b Rank) int { return cmp.Compare(a.Number(), b.Number()) })
	ranks = slices.CompactFunc(ranks, func(a, b Rank) bool { return a.Number() == b.Number() })
	run := Run{ID: id, Size: ranks[0].Size, Ranks: ranks, Findings: []string{}, byNumber: map[int]*Rank{}}
	for i := range ranks {
		run.byNumber[ranks[i].Number()] = &ranks[i]
	}
	run.Unseen, run.Groups = run.unseen(), run.groups()
	waits := run.newGraph()
	run.Deadlocked = waits.deadlocked()
	run.explainDeadlock()
	run.explainOutliers()
	run.explainBlockers(waits)
	run.explainBudgets()
	if moving := run.ranksWhere(hasRecentTraffic); len(moving) > 0 {
		run.addFinding("messages are moving at %s", nameRanks(moving))
	}
	return run
}

// addFinding formats a finding, and makes it a sentence with a capital letter and a full stop.
func (run *Run) addFinding(format string, values ...any) {
	text := fmt.Sprintf(format, values...)
	run.Findings = append(run.Findings, strings.ToUpper(text[:1])+text[1:]+".")
}

// ranksWhere returns the numbers of the observed ranks that satisfy a condition, in order.
func (run *Run) ranksWhere(holds func(*Rank) bool) []int {
	numbers := []int{}
	for i := range run.Ranks {
		if holds(&run.Ranks[i]) {
			numbers = append(numbers, run.Ranks[i].Number())
		}
	}
	return numbers
}

// isSettled reports whether the rank has waited for the same things for a while, with no traffic.
func (r *Rank) isSettled() bool { return r.State == Waiting && r.isLongAgo(r.Changed) }

// isLongAgo reports whether the settle time had passed since a moment, when the rank wrote its page.
func (r *Rank) isLongAgo(moment time.Time) bool {
	return r.Written.Sub(moment) >= cmp.Or(r.settleTime, SettleTime)
}

func hasRecentTraffic(r *Rank) bool {
	return (r.State == Waiting || r.State == Computing) && r.Sent.Messages+r.Received.Messages > 0 && !r.isLongAgo(r.LastTraffic)
}

// unseen formats the ranks that were not observed. It walks the gaps, because Size comes from another process and may
// be huge.
func (run *Run) unseen() string {
	var gaps []string
	next := 0
	for _, r := range run.Ranks {
		if r.Number() > next {
			gaps = append(gaps, formatRange(next, r.Number()-1))
		}
		next = r.Number() + 1
	}
	if next < run.Size {
		gaps = append(gaps, formatRange(next, run.Size-1))
	}
	return strings.Join(gaps, ",")
}

func (run *Run) groups() []Group {
	var groups []Group
	index := map[string]int{}
	for _, r := range run.Ranks {
		doing := r.Doing()
		if _, known := index[doing]; !known {
			index[doing] = len(groups)
			groups = append(groups, Group{Doing: doing})
		}
		group := &groups[index[doing]]
		group.Ranks = append(group.Ranks, r.Number())
	}
	slices.SortStableFunc(groups, func(a, b Group) int { return cmp.Compare(len(b.Ranks), len(a.Ranks)) })
	return groups
}

// explainOutliers names the minority of ranks that are doing something else while all others wait in a collective.
func (run *Run) explainOutliers() {
	most := run.Groups[0]
	if len(run.Groups) != 2 || len(most.Ranks) == len(run.Groups[1].Ranks) {
		return
	}
	for _, number := range most.Ranks {
		if r := run.byNumber[number]; !r.isSettled() || !slices.ContainsFunc(r.Waits, isCollective) {
			return
		}
	}
	// The minority need not be the cause if some ranks are unseen, or if the collective is not on the world.
	if odd := run.Groups[1]; run.Unseen == "" && run.byNumber[most.Ranks[0]].Waits[0].Communicator == 0 {
		run.addFinding("%s: %s, while %s %s", subject(Ranges(odd.Ranks), "is the odd one out", "are the odd ones out"),
			odd.Doing, subject(Ranges(most.Ranks), "is", "are"), most.Doing)
	}
}

// explainBlockers names the ranks at which the chains of waits end, and the ranks that they block.
func (run *Run) explainBlockers(waits waitForGraph) {
	for _, cause := range []struct {
		one, many string
		always    bool // report the state even if no rank is blocked by it
		holds     func(*Rank) bool
	}{
		{"is stopped by a signal or a debugger", "are stopped by a signal or a debugger", true,
			func(r *Rank) bool { return r.State == Stopped }},
		{"has fallen silent, as when frozen or starved", "have fallen silent, as when frozen or starved", true,
			func(r *Rank) bool { return r.State == Silent }},
		{"has ended or left the job", "have ended or left the job", true, func(r *Rank) bool { return r.State == Gone }},
		{"is computing, or blocked outside onecopy", "are computing, or blocked outside onecopy", false,
			func(r *Rank) bool { return r.State == Computing }},
		{"waits while another goroutine computes", "wait while other goroutines compute", false,
			func(r *Rank) bool { return r.isSettled() && r.Busy }},
	} {
		ranks := run.ranksWhere(cause.holds)
		who := subject(Ranges(ranks), cause.one, cause.many)
		if held := waits.blockedBy(ranks); len(held) > 0 {
			run.addFinding("%s, and that holds up %s", who, nameRanks(held))
		} else if len(ranks) > 0 && (cause.always || run.byNumber[ranks[0]].State == Waiting) {
			run.addFinding("%s", who)
		}
	}
}

// explainBudgets names the receiver whose full budget stalls the most senders.
func (run *Run) explainBudgets() {
	var worst *Rank
	for i := range run.Ranks {
		r := &run.Ranks[i]
		if r.State != Gone && r.Queued > 0 && r.StalledCount > 0 && (worst == nil || r.StalledCount > worst.StalledCount) {
			worst = r
		}
	}
	if worst != nil && len(run.Deadlocked) == 0 {
		run.addFinding("rank %d is behind: it has yet to receive %s, and its budget of %s stalls %s", worst.Number(),
			size.Format(worst.Queued), size.Format(worst.Budget), subject(worst.StalledSenders(), "", ""))
	}
}

// Report returns the lines that explain a timeout: the summary and the findings of each run.
func Report(runs []Run) []string {
	var lines []string
	for _, run := range runs {
		lines = slices.Concat(lines, run.Summary("not heard from"), run.Findings)
	}
	return lines
}

// Summary returns a line for each group. If some ranks are unseen, a last line lists them with the text unseen.
func (run *Run) Summary(unseen string) []string {
	var rows [][2]string
	for _, group := range run.Groups[:min(len(run.Groups), maxGroups)] {
		rows = append(rows, [2]string{nameRanks(group.Ranks), group.Doing})
	}
	if more := len(run.Groups) - maxGroups; more > 0 {
		rows = append(rows, [2]string{"others", fmt.Sprintf("in %d more groups", more)})
	}
	if run.Unseen != "" {
		rows = append(rows, [2]string{subject(run.Unseen, "", ""), unseen})
	}
	const widest = 24 // a longer list of ranks does not widen the column for the other lines
	width := 0
	for _, row := range rows {
		width = max(width, min(len(row[0]), widest))
	}
	var lines []string
	for _, row := range rows {
		lines = append(lines, fmt.Sprintf("%-*s  %s", width, row[0], row[1]))
	}
	return lines
}
