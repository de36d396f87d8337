package scenarios

import (
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
)

// BenchmarkPassiveTarget locks, reads and unlocks the part of a rank that computes for five seconds.
func BenchmarkPassiveTarget(b *testing.B) {
	onAllLinks(b, 3, func(b *testing.B, job workload.Job) {
		atMost(b, 1000*run(b, workload.PassiveTarget, job, fullOrShort(500, 50)).Seconds(), 100, "ms-longest")
	})
}

// BenchmarkKilledHolder times the wait for a lock whose holder is killed 100 ms into it.
func BenchmarkKilledHolder(b *testing.B) {
	onAllLinks(b, 4, func(b *testing.B, job workload.Job) {
		job.KeepGoing = true
		result := workload.KilledHolder.Start(b, job, workload.None{}).Wait()
		atMost(b, 1000*workload.KilledHolder.Report(b, result, workload.Killed(1)).Seconds(), 2000, "ms")
	})
}

// BenchmarkLockWait has three ranks wait for a lock for ten seconds.
func BenchmarkLockWait(b *testing.B) {
	onAllLinks(b, 4, func(b *testing.B, job workload.Job) {
		wait := fullOrShort(10*time.Second, 2*time.Second)
		atMost(b, 100*run(b, workload.LockWait, job, wait).Seconds()/wait.Seconds(), 1, "%core-rank")
	})
}

// BenchmarkOneSidedFlood has 16 ranks each put 20,000 blocks of 2 KiB, and ask for a lock 2,000 times.
func BenchmarkOneSidedFlood(b *testing.B) {
	for range b.N {
		job := workload.Job{Links: workload.TCP, Ranks: 17}
		atMost(b, mib(run(b, workload.OneSidedFlood, job, fullOrShort(20_000, 2000)).Peak), maxGrowth, "MiB-grown")
	}
}
