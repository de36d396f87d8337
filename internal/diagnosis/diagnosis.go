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
	// settleTime is how long a rank's page must have stayed the same for its wait to count. Pages are written at
	// different moments, so younger waits can form a cycle that never existed.
	settleTime = time.Second
	// mostGroups keeps a summary short when all ranks do different things.
	mostGroups = 12
)

// Run is one parallel program, as far as it was observed.
type Run struct {
	ID   string `json:"run"`
	Size int    `json:"size"`
	// Ranks are in order. Unseen are the ranges of the others, which are on other nodes.
	Ranks  []Rank `json:"ranks"`
	Unseen string `json:"unseen"`
	// Groups are in order of size, largest first.
	Groups []Group `json:"groups"`
	// Deadlocked are the ranks that wait, in the end, only for each other.
	Deadlocked []int `json:"deadlocked"`
	// Findings are sentences for people, the gravest first. They are safe for a terminal.
	Findings []string `json:"findings"`

	byNumber map[int]*Rank
}

// Group is ranks that do the same thing.
type Group struct {
	Ranks []int  `json:"ranks"`
	Doing string `json:"doing"`
}

// Diagnose sorts ranks into their runs, and explains each.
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
	run.explainOddOne()
	run.explainHoldUps(waits)
	run.explainBudgets()
	if moving := run.where(hasRecentTraffic); len(moving) > 0 {
		run.find("messages are moving at %s", named(moving))
	}
	return run
}

func (run *Run) find(format string, values ...any) {
	run.Findings = append(run.Findings, sentence(format, values...))
}

func (run *Run) where(holds func(*Rank) bool) []int {
	numbers := []int{}
	for i := range run.Ranks {
		if holds(&run.Ranks[i]) {
			numbers = append(numbers, run.Ranks[i].Number())
		}
	}
	return numbers
}

// isSettled reports whether the rank has waited for the same things for a while, with no traffic.
func (r *Rank) isSettled() bool { return r.State == Waiting && r.Written.Sub(r.Changed) >= settleTime }

func hasRecentTraffic(r *Rank) bool {
	return (r.State == Waiting || r.State == Computing) && r.Sent.Messages+r.Received.Messages > 0 &&
		r.Written.Sub(r.LastTraffic) < settleTime
}

func (run *Run) unseen() string {
	var gaps []string
	next := 0
	for _, r := range run.Ranks {
		if r.Number() > next {
			gaps = append(gaps, span(next, r.Number()-1))
		}
		next = r.Number() + 1
	}
	if next < run.Size {
		gaps = append(gaps, span(next, run.Size-1))
	}
	return strings.Join(gaps, ",")
}

func (run *Run) groups() []Group {
	var groups []Group
	index := map[string]int{}
	for _, r := range run.Ranks {
		doing := r.Doing()
		if _, known := index[doing]; !known {
			index[doing], groups = len(groups), append(groups, Group{Doing: doing})
		}
		group := &groups[index[doing]]
		group.Ranks = append(group.Ranks, r.Number())
	}
	slices.SortStableFunc(groups, func(a, b Group) int { return cmp.Compare(len(b.Ranks), len(a.Ranks)) })
	return groups
}

// explainOddOne names the few that keep most ranks in a collective.
func (run *Run) explainOddOne() {
	most := run.Groups[0]
	if len(run.Groups) != 2 || len(most.Ranks) == len(run.Groups[1].Ranks) {
		return
	}
	for _, number := range most.Ranks {
		if r := run.byNumber[number]; !r.isSettled() || !slices.ContainsFunc(r.Waits, isCollective) {
			return
		}
	}
	// With ranks unseen, or on a smaller communicator, those outside the call need not be the ones that it lacks.
	if odd := run.Groups[1]; run.Unseen == "" && run.byNumber[most.Ranks[0]].Waits[0].Communicator == 0 {
		run.find("%s: %s, while %s %s", subject(Ranges(odd.Ranks), "is the odd one out", "are the odd ones out"),
			odd.Doing, subject(Ranges(most.Ranks), "is", "are"), most.Doing)
	}
}

// explainHoldUps names the ranks at the ends of the chains of waits.
func (run *Run) explainHoldUps(waits graph) {
	for _, cause := range []struct {
		one, many string
		always    bool // it is news even if nobody waits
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
		ranks := run.where(cause.holds)
		who := subject(Ranges(ranks), cause.one, cause.many)
		if held := waits.heldUpBy(ranks); len(held) > 0 {
			run.find("%s, and that holds up %s", who, named(held))
		} else if len(ranks) > 0 && (cause.always || run.byNumber[ranks[0]].State == Waiting) {
			run.find("%s", who)
		}
	}
}

// explainBudgets names the receiver that holds up the most senders.
func (run *Run) explainBudgets() {
	var worst *Rank
	for i := range run.Ranks {
		r := &run.Ranks[i]
		if r.State != Gone && r.Queued > 0 && r.StalledCount > 0 && (worst == nil || r.StalledCount > worst.StalledCount) {
			worst = r
		}
	}
	if worst != nil && len(run.Deadlocked) == 0 {
		run.find("rank %d is behind: it has yet to receive %s, and its budget of %s stalls %s", worst.Number(),
			size.Format(worst.Queued), size.Format(worst.Budget), subject(worst.StalledSenders(), "", ""))
	}
}

// Summary returns a line for each group, and one that says of the unseen ranks why they are.
func (run *Run) Summary(unseen string) []string {
	var rows [][2]string
	for _, group := range run.Groups[:min(len(run.Groups), mostGroups)] {
		rows = append(rows, [2]string{named(group.Ranks), group.Doing})
	}
	if more := len(run.Groups) - mostGroups; more > 0 {
		rows = append(rows, [2]string{"others", fmt.Sprintf("in %d more groups", more)})
	}
	if run.Unseen != "" {
		rows = append(rows, [2]string{subject(run.Unseen, "", ""), unseen})
	}
	const widest = 24 // a longer list does not push the other lines aside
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
