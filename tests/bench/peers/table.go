package main

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/size"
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
// fastest library.
func (r *row) ratio(libraries []*library) float64 {
	worst := math.NaN()
	for _, peer := range libraries[1:] {
		var ratios []float64
		for round, theirs := range r.times[peer] {
			ratios = append(ratios, r.times[libraries[0]][round]/theirs)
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
	printRow(columns...)
	fmt.Println("|---" + strings.Repeat("|--:", len(columns)-1) + "|")
}

func printRow(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }

// printTable prints Markdown, and returns how many rows miss their targets.
func printTable(libraries []*library, rows []*row) (missed int) {
	header := []string{"Work"}
	for _, l := range libraries {
		header = append(header, l.name)
	}
	printHeader(append(header, "Floor", "Ratio", "Target")...)
	for _, r := range rows {
		cells := []string{r.label}
		for _, l := range libraries {
			cells = append(cells, duration(median(r.times[l])))
		}
		ratio, target := r.ratio(libraries), ""
		if r.target != 0 {
			target = fmt.Sprint(r.target)
		}
		if r.target != 0 && !(ratio <= r.target) {
			target += ", **missed**"
			missed++
		}
		printRow(append(cells, duration(median(r.floors)), fmt.Sprintf("%.2f", ratio), target)...)
	}
	return missed
}

func printScaling(ours *library, rounds int) error {
	printHeader("Ranks", "Start and end", "Memory per rank", "Barrier")
	for _, ranks := range []int{2, 8, 32, 128, 384} {
		var starts, memories, barriers []float64
		for range rounds {
			_, took, err := ours.execute(ranks, false, ours.workloads)
			if err != nil {
				return err
			}
			found, err := workloads("scale")(&trial{ranks: ranks}, ours)
			if err != nil {
				return err
			}
			starts, memories, barriers = append(starts, float64(took)), append(memories, found["Memory"]), append(barriers, found["Barrier/bytes=0"])
		}
		printRow(fmt.Sprint(ranks), duration(median(starts)), size.Format(int(median(memories))), duration(median(barriers)))
	}
	return nil
}
