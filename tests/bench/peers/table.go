package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
)

// median returns the median of the values, or NaN if there are none.
func median(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// ratio divides our time by an MPI library's time in each round, and takes the median. It returns the ratio against the
// fastest library, or NaN if onecopy or every peer has no times.
func (r *row) ratio(libraries []*library) float64 {
	worst := math.NaN()
	for _, peer := range libraries[1:] {
		var ratios []float64
		ours, theirs := r.times[libraries[0]], r.times[peer]
		for round := range min(len(ours), len(theirs)) {
			ratios = append(ratios, ours[round]/theirs[round])
		}
		if m := median(ratios); m > worst || math.IsNaN(worst) {
			worst = m
		}
	}
	return worst
}

func duration(ns float64) string {
	if math.IsNaN(ns) {
		return ""
	}
	units := []string{"ns", "µs", "ms", "s"}
	for ; ns >= 999.5 && len(units) > 1; units = units[1:] {
		ns /= 1000
	}
	return fmt.Sprintf("%.3g %s", ns, units[0])
}

func printHeader(columns ...string) {
	fmt.Println()
	printRow(columns...)
	fmt.Println("|---" + strings.Repeat("|--:", len(columns)-1) + "|")
}

func printRow(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }

// printTables prints Markdown, and returns how many targets are missed.
func (c *comparison) printTables(rows []*row) (missed int) {
	fixed := filter(rows, func(r *row) bool { return r.goal == nil })
	wide := filter(rows, func(r *row) bool { return r.goal != nil })
	slices.SortStableFunc(wide, func(a, b *row) int { return cmp.Compare(c.badness(b), c.badness(a)) })
	missed += c.printRows(wide, c.libraries)
	missed += c.printRows(fixed, append(slices.Clone(c.libraries), c.floor))
	if len(wide) > 0 {
		c.printSettings(wide)
		missed += c.printGoals(wide)
	}
	return missed
}

func filter(rows []*row, keep func(*row) bool) []*row {
	return slices.DeleteFunc(slices.Clone(rows), func(r *row) bool { return !keep(r) })
}

// badness is a row's ratio, or infinity if it has none.
func (c *comparison) badness(r *row) float64 {
	if ratio := r.ratio(c.libraries); !math.IsNaN(ratio) {
		return ratio
	}
	return math.Inf(1)
}

// verdict returns the cell for a target, and 1 if the ratio misses it.
func verdict(ratio, target float64) (cell string, missed int) {
	if ratio <= target {
		return fmt.Sprint(target), 0
	}
	return fmt.Sprint(target, ", **missed**"), 1
}

func (c *comparison) printRows(rows []*row, columns []*library) (missed int) {
	if len(rows) == 0 {
		return 0
	}
	header := []string{"Work"}
	for _, l := range columns {
		header = append(header, l.name)
	}
	printHeader(append(header, "Ratio", "Target")...)
	for _, r := range rows {
		cells := []string{r.label}
		for _, l := range columns {
			cells = append(cells, r.cell(l))
		}
		ratio := r.ratio(c.libraries)
		target, miss := verdict(ratio, r.target)
		missed += miss
		printRow(append(cells, fmt.Sprintf("%.2f", ratio), target)...)
	}
	return missed
}

// cell returns a library's time, or in short why it has none.
func (r *row) cell(l *library) string {
	if err := r.excluded[l]; err != nil {
		reason, _, _ := strings.Cut(err.Error(), ":")
		return reason
	}
	return duration(median(r.times[l]))
}

// summary describes the rows of a group that have a ratio.
type summary struct {
	rows, slower int
	mean, worst  float64 // the mean is geometric
	worstLabel   string
}

func (c *comparison) summarize(rows []*row) (s summary) {
	var logs float64
	for _, r := range rows {
		ratio := r.ratio(c.libraries)
		if math.IsNaN(ratio) {
			continue
		}
		s.rows++
		logs += math.Log(ratio)
		if ratio > 1 {
			s.slower++
		}
		if ratio > s.worst {
			s.worst, s.worstLabel = ratio, r.label
		}
	}
	s.mean = math.Exp(logs / float64(s.rows))
	return s
}

func (s summary) cells(name string) []string {
	return []string{name, fmt.Sprintf("%d of %d", s.slower, s.rows), fmt.Sprintf("%.2f", s.mean), fmt.Sprintf("%.2f (%s)", s.worst, s.worstLabel)}
}

func (c *comparison) printSettings(rows []*row) {
	if !slices.ContainsFunc(rows, func(r *row) bool { return r.operation.wholeJob == nil || r.goal == nil }) {
		return
	}
	printHeader("Setting", "Rows slower", "Geometric mean", "Worst row")
	for _, s := range settings {
		if group := filter(rows, func(r *row) bool { return r.setting == s.name() }); len(group) > 0 {
			printRow(c.summarize(group).cells(s.name())...)
		}
	}
}

// printGoals returns how many means miss their targets. The rows that miss theirs are counted by printRows.
func (c *comparison) printGoals(rows []*row) (missed int) {
	printHeader("Settings", "Rows slower", "Geometric mean", "Worst row", "Target for the mean", "Target for the worst")
	for _, g := range goals {
		group := filter(rows, func(r *row) bool { return r.goal == g })
		if len(group) == 0 {
			continue
		}
		s := c.summarize(group)
		mean, miss := verdict(s.mean, g.mean)
		worst, _ := verdict(s.worst, g.worst)
		missed += miss
		printRow(append(s.cells(g.name), mean, worst)...)
	}
	return missed
}
