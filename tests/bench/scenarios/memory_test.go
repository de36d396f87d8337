package scenarios

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
)

var (
	masterDuration = flag.Duration("master", 20*time.Second, "how long BenchmarkMaster runs on each kind of link; 10m in full")
	blocksTurns    = flag.Int("turns", 7, "how often BenchmarkBlocks runs on each kind of link")
)

const (
	// maxGrowth is the MiB by which a flood may grow a rank that has the default budget, shared pages included.
	maxGrowth = 32
	// runToRunNoise is the MiB by which the memory of one program differs from run to run.
	runToRunNoise = 1

	settleWithin = 5 * time.Second
)

func checkBurst(b *testing.B, memory workload.Memory) {
	b.Helper()
	atMost(b, mib(memory.Peak), maxGrowth, "MiB-grown")
	report(b, mib(memory.Kept), "MiB-kept")
	atMost(b, mib(memory.KeptPrivate), mib(workload.Settled), "MiB-kept-private")
}

// BenchmarkMaster has 17 workers send without pause to a master that pauses, and kills one of them early on.
func BenchmarkMaster(b *testing.B) {
	onAllLinks(b, 18, func(b *testing.B, job workload.Job) {
		params := workload.MasterParams{Threads: 2, Duration: fullOrShort(*masterDuration, 4*time.Second), Victim: 17, KillAfter: 500}
		job.KeepGoing = true
		p := workload.Master.Start(b, job, params)
		time.Sleep(params.Duration)
		got := workload.Master.Report(b, p.Wait(), workload.Killed(params.Victim))
		if !slices.Equal(got.Dead, []int{params.Victim, params.Victim}) {
			b.Errorf("the master's two threads saw the deaths of %v", got.Dead)
		}
		var served, resident [10]float64
		leastShare := 1.0
		for i, tenth := range got.Tenths {
			if tenth.Served == nil {
				b.Fatalf("nobody was served in tenth %d", i+1)
			}
			survivors := tenth.Served[1:params.Victim]
			for _, count := range survivors {
				served[i] += float64(count)
			}
			resident[i] = mib(tenth.Kept)
			leastShare = min(leastShare, float64(slices.Min(survivors)*len(survivors))/served[i])
		}
		b.Logf("by tenths: served %.0f, MiB grown %.1f", served, resident)
		early, late := served[0]+served[1]+served[2], served[7]+served[8]+served[9]
		report(b, late/(0.3*params.Duration.Seconds()), "messages/s")
		atLeast(b, late/early, 0.8, "late/early")
		atLeast(b, leastShare, 0.1, "least/fair-share")
		atMost(b, mib(got.Peak), maxGrowth, "MiB-grown")
		// The budget's pages come and go with every pause, so the halves are compared by their peaks and not by samples.
		atMost(b, mib(got.Peak-got.Tenths[5].Peak), runToRunNoise, "MiB-more-in-second-half")
	})
}

// BenchmarkReduces loops on Reduce with a root that pauses for a second. Unchecked, the large ones would pile up 1.2 GB.
func BenchmarkReduces(b *testing.B) {
	for _, bytes := range []int{8, 4 * size.KiB} {
		b.Run(map[bool]string{true: "small", false: "large"}[bytes == 8], func(b *testing.B) {
			onAllLinks(b, 4, func(b *testing.B, job workload.Job) {
				params := workload.ReducesParams{Count: fullOrShort(100_000, 5000), Bytes: bytes, Late: time.Second, Settle: settleWithin}
				got := run(b, workload.Reduces, job, params)
				checkBurst(b, got.Memory)
				report(b, float64(params.Count)/got.Elapsed.Seconds(), "reduces/s")
			})
		})
	}
}

// BenchmarkBlocks compares a master of 383 workers with one of 3, which runs before and after it.
// It takes the median of several such turns, since a machine's speed can change twofold within one.
func BenchmarkBlocks(b *testing.B) {
	onAllLinks(b, fullOrShort(384, 32), func(b *testing.B, job workload.Job) {
		measure := func(ranks, rounds int) (mibPerSecond float64, _ workload.Memory) {
			job, params := job, workload.BlocksParams{Rounds: rounds, Blocks: fullOrShort(1000, 100)}
			job.Ranks = ranks
			got := run(b, workload.Blocks, job, params)
			return mib((ranks-1)*rounds*params.Blocks*workload.BlockBytes) / got.Elapsed.Seconds(), got.Memory
		}
		// Four rounds of so few ranks would be over too soon to time.
		few := func() float64 { speed, _ := measure(4, fullOrShort(200, 40)); return speed }
		var ratios []float64
		before, peak := few(), 0
		for range *blocksTurns {
			many, memory := measure(job.Ranks, 4)
			after := few()
			b.Logf("%.0f MiB/s, between %.0f and %.0f", many, before, after)
			ratios = append(ratios, many/((before+after)/2))
			peak = max(peak, memory.Peak)
			before = after
		}
		slices.Sort(ratios)
		atLeast(b, ratios[(len(ratios)-1)/2], 0.5, "many/few")
		atMost(b, mib(peak), maxGrowth, "MiB-grown")
	})
}

// BenchmarkFlood has 16 ranks each send 20,000 messages of 2 KiB to a late receiver, and then ten times as many.
func BenchmarkFlood(b *testing.B) {
	onAllLinks(b, 17, func(b *testing.B, job workload.Job) {
		params := workload.FloodParams{
			Rounds: 1, Messages: fullOrShort(20_000, 1000), Bytes: 2 * size.KiB, Late: fullOrShort(2*time.Second, time.Second/2), Settle: settleWithin,
		}
		once := run(b, workload.Flood, job, params)
		checkBurst(b, once.Memory)
		params.Messages *= 10
		tenfold := run(b, workload.Flood, job, params)
		atMost(b, mib(tenfold.Peak), min(maxGrowth, mib(once.Peak)+runToRunNoise), "MiB-grown-tenfold")
		report(b, float64(16*params.Messages)/tenfold.Elapsed.Seconds(), "messages/s")
	})
}

// BenchmarkSharedMemory has 64 ranks, and then 128, all talk to each other.
func BenchmarkSharedMemory(b *testing.B) {
	for _, links := range []workload.Links{workload.Shm, workload.Mixed} {
		b.Run(string(links), func(b *testing.B) {
			for range b.N {
				// A rank keeps a few words for each peer, so doubling the ranks may add up to a page.
				const page = 4 * size.KiB
				held := run(b, workload.AllToAll, workload.Job{Links: links, Ranks: fullOrShort(64, 32)}, workload.None{})
				atMost(b, mib(held), 4, "MiB/rank")
				doubled := run(b, workload.AllToAll, workload.Job{Links: links, Ranks: fullOrShort(128, 64)}, workload.None{})
				atMost(b, mib(doubled), mib(held+page), "MiB/rank-doubled")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}
