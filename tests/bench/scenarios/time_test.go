package scenarios

import (
	"slices"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
)

// BenchmarkDrain compares draining 100,000 queued messages by source with draining 10,000, by the medians of five runs.
func BenchmarkDrain(b *testing.B) {
	onAllLinks(b, 5, func(b *testing.B, job workload.Job) {
		var short, long []time.Duration
		for range fullOrShort(5, 1) {
			short = append(short, run(b, workload.Backlog, job, 10_000))
			long = append(long, run(b, workload.Backlog, job, 100_000))
		}
		median := func(times []time.Duration) float64 {
			slices.Sort(times)
			return times[len(times)/2].Seconds()
		}
		report(b, 1000*median(long), "ms")
		atMost(b, median(long)/median(short), 20, "long/short")
	})
}

// BenchmarkWaiting has three ranks wait for ten seconds.
func BenchmarkWaiting(b *testing.B) {
	for _, call := range []string{"Recv", "Barrier"} {
		b.Run(call, func(b *testing.B) {
			onAllLinks(b, 4, func(b *testing.B, job workload.Job) {
				params := workload.IdleParams{Wait: fullOrShort(10*time.Second, 2*time.Second), InBarrier: call == "Barrier"}
				got := run(b, workload.Idle, job, params)
				atMost(b, 100*got.Rank.Seconds()/params.Wait.Seconds(), 1, "%core-rank")
				atMost(b, 100*got.Launcher.Seconds()/params.Wait.Seconds(), 1, "%core-launcher")
			})
		})
	}
}

// BenchmarkOversubscribedBarriers runs 10,000 barriers on 8 ranks. The target is for two cores.
func BenchmarkOversubscribedBarriers(b *testing.B) {
	onAllLinks(b, 8, func(b *testing.B, job workload.Job) {
		atMost(b, run(b, workload.Barriers, job, fullOrShort(10_000, 1000)).Seconds(), 5, "s")
	})
}

// BenchmarkNoticeKill reports the longest that a survivor takes to learn that a rank it never talked to was killed.
func BenchmarkNoticeKill(b *testing.B) {
	onAllLinks(b, 0, func(b *testing.B, job workload.Job) {
		for _, watch := range workload.Watches {
			var longest time.Duration
			for range fullOrShort(5, 1) {
				longest = max(longest, workload.DetectKill(b, job.Links, watch))
			}
			atMost(b, 1000*longest.Seconds(), 2000, "ms-"+string(watch))
		}
	})
}
