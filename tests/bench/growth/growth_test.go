// Package growth compares the cost of each public operation among the usual number of requests, tags, communicators
// or windows with its cost among ten times as many. It prints the ratios, worst first, and fails if one is above the target.
// It runs real processes, and needs an otherwise idle machine:
//
//	go test ./tests/bench/growth -bench . -benchtime 1x -timeout 0 -v
//
// With -short each job runs once. That checks that the benchmark works, but its ratios are noisy.
package growth

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
)

const (
	factor = 10
	// worstRatio is well below the factor that a linear cost would show, and leaves room for caches and noise.
	worstRatio = 3.0
)

var shownRows = flag.Int("rows", 30, "how many of the worst rows to print")

func TestMain(m *testing.M) { harness.Main(m, workload.Programs) }

// row is one operation under one load.
type row struct {
	Operation  string
	Usual, Ten time.Duration // for 1,000 calls
	load       load
	links      workload.Links
}

func (r row) ratio() float64 { return float64(r.Ten) / float64(r.Usual) }

func byRatio(a, b row) int { return cmp.Compare(a.ratio(), b.ratio()) }

// medianRows runs a job several times, and returns for each operation the row with the median ratio.
func medianRows(b *testing.B, links workload.Links, l load) []row {
	runs := make([][]row, 5)
	if testing.Short() {
		runs = runs[:1]
	}
	for i := range runs {
		runs[i] = measure.Run(b, workload.Job{Links: links, Ranks: 2}, l.name)
	}
	medians := make([]row, len(operations))
	for i := range medians {
		var rows []row
		for _, run := range runs {
			rows = append(rows, run[i])
		}
		slices.SortFunc(rows, byRatio)
		medians[i] = rows[len(rows)/2]
		medians[i].load, medians[i].links = l, links
	}
	return medians
}

func BenchmarkGrowth(b *testing.B) {
	var rows []row
	for _, links := range []workload.Links{workload.Shm, workload.TCP} {
		for _, l := range loads {
			b.Run(fmt.Sprint(links, "/", l.name), func(b *testing.B) {
				medians := medianRows(b, links, l)
				rows = append(rows, medians...)
				worst := slices.MaxFunc(medians, byRatio)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(worst.ratio(), "worst-ratio")
				if worst.ratio() > worstRatio {
					b.Errorf("%s costs %.1f times as much, and the target is at most %.1f", worst.Operation, worst.ratio(), worstRatio)
				}
			})
		}
	}
	slices.SortFunc(rows, func(a, b row) int { return byRatio(b, a) })
	printRows(b, rows)
}

func printRows(b *testing.B, rows []row) {
	shown := rows[:min(len(rows), *shownRows)]
	fmt.Printf("\nThe worst %d of %d rows:\n", len(shown), len(rows))
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "Ratio\tOperation\tLinks\tAmong\tNs then\tNs among ten times as many")
	for _, r := range shown {
		fmt.Fprintf(table, "%.2f\t%s\t%s\t%d %s\t%d\t%d\n",
			r.ratio(), r.Operation, r.links, r.load.usual, r.load.name, r.Usual.Microseconds(), r.Ten.Microseconds())
	}
	if err := table.Flush(); err != nil {
		b.Error(err)
	}
}
