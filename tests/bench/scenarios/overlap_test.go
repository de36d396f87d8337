package scenarios

import (
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
)

// BenchmarkOverlap reports how much of an Allreduce over TCP a computation hides, with a core to spare.
func BenchmarkOverlap(b *testing.B) {
	for _, p := range []workload.OverlapParams{
		{Bytes: 8, Rounds: 1000}, {Bytes: 64 * size.KiB, Rounds: 400}, {Bytes: 256 * size.KiB, Rounds: 200},
		{Bytes: size.MiB, Rounds: 100}, {Bytes: 16 * size.MiB, Rounds: 12},
	} {
		b.Run(size.Format(p.Bytes), func(b *testing.B) {
			p.Rounds = fullOrShort(p.Rounds, 3)
			got := run(b, workload.Overlap, workload.Job{Links: workload.TCP, Ranks: 2}, p)
			b.ReportMetric(0, "ns/op")
			report(b, 1e6*got.Blocking.Seconds(), "µs-Allreduce")
			report(b, 1e6*(got.Both-got.Compute).Seconds(), "µs-exposed")
			atLeast(b, 100*got.Hidden(), 80, "%hidden")
		})
	}
}
