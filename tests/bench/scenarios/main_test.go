// Package scenarios measures messaging under load at full size, and fails where a figure misses its target.
// Each benchmark is one run of real processes, and needs an otherwise idle machine:
//
//	go test ./tests/bench/scenarios -bench . -benchtime 1x -timeout 0 -master 10m
//
// With -short the runs are small. That checks that the benchmarks work, but their figures mean little.
package scenarios

import (
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
)

func TestMain(m *testing.M) { harness.Main(m, workload.Programs) }

// onAllLinks runs a benchmark with a job of each kind.
func onAllLinks(b *testing.B, ranks int, measure func(*testing.B, workload.Job)) {
	for _, links := range workload.AllLinks {
		b.Run(string(links), func(b *testing.B) {
			for range b.N {
				measure(b, workload.Job{Links: links, Ranks: ranks})
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

func fullOrShort[T int | time.Duration](full, short T) T {
	if testing.Short() {
		return short
	}
	return full
}

// report also logs the figure, since a benchmark that fails prints no metrics.
func report(b *testing.B, figure float64, unit string) {
	b.Helper()
	b.ReportMetric(figure, unit)
	b.Cleanup(func() {
		if b.Failed() {
			b.Logf("%.4g %s", figure, unit)
		}
	})
}

func atMost(b *testing.B, figure, target float64, unit string) {
	b.Helper()
	report(b, figure, unit)
	if !(figure <= target) { // NaN fails too
		b.Errorf("%.4g %s, and the target is at most %.4g", figure, unit, target)
	}
}

func atLeast(b *testing.B, figure, target float64, unit string) {
	b.Helper()
	report(b, figure, unit)
	if !(figure >= target) { // NaN fails too
		b.Errorf("%.4g %s, and the target is at least %.4g", figure, unit, target)
	}
}

func mib(bytes int) float64 { return float64(bytes) / size.MiB }

// await waits for a job that may run for longer than harness.Timeout.
func await(p *harness.Process, expected time.Duration) harness.Result {
	for deadline := time.Now().Add(expected); time.Now().Before(deadline) && p.Stdout() == "" && p.Stderr() == ""; {
		time.Sleep(100 * time.Millisecond)
	}
	return p.Wait()
}

// run is Program.Run for a long job.
func run[P, R any](b *testing.B, program workload.Program[P, R], job workload.Job, params P) R {
	b.Helper()
	return program.Report(b, await(program.Start(b, job, params), 15*time.Minute), "")
}
