// Package launch measures launch while 49 ranks write 10 GB through it, and fails where a promise is missed.
// It wants the machine to itself:
//
//	go test ./tests/bench/launch -bench . -benchtime 1x -timeout 0
//
// With -short the run is small, which tries the benchmark and says little about the promises.
package launch

import (
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/launch/results"
)

func TestMain(m *testing.M) { harness.Main(m, harness.Programs{results.Name: results.Main}) }

func BenchmarkResultsThroughStdout(b *testing.B) {
	lines := 610_360
	if testing.Short() {
		lines = 20_000
	}
	for range b.N {
		got := results.Measure(b, 49, lines)
		first, last := got.Tenths[0].Seconds(), got.Tenths[9].Seconds()
		b.ReportMetric(float64(lines/10*results.LineLen)/1e6/last, "MB/s")
		for _, figure := range []struct {
			value, most float64
			unit        string
		}{
			{last / first, 1.25, "last/first-tenth-time"},
			{float64(got.MostResident) / size.MiB, 50, "MiB"},
			{float64(got.MostResident-got.FirstResident) / size.MiB, 4, "MiB-growth"},
			{100 * got.BlockedCPU.Seconds() / results.BlockedFor.Seconds(), 2.5, "%CPU-blocked"}, // one clock tick
		} {
			b.ReportMetric(figure.value, figure.unit)
			if figure.value > figure.most {
				b.Errorf("%.4g %s, and the target is at most %.4g", figure.value, figure.unit, figure.most)
			}
		}
	}
	b.ReportMetric(0, "ns/op")
}
