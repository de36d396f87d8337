package peak

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const mib = size.MiB

// step gives one reading to a tracker. The functions that return steps take their sizes in MiB.
type step func(*Tracker)

// member is a process in a sample.
type member struct {
	pid                int
	private, anonymous int64
	lazy               bool
}

func jobOf(shared int64, members ...member) accounting.Job {
	job := accounting.Job{Breakdown: &accounting.Breakdown{Segments: shared * mib}, Complete: true, Exact: true}
	for _, m := range members {
		job.Breakdown.Private += m.private * mib
		job.Processes = append(job.Processes, accounting.Process{
			PID: m.pid, Private: new(m.private * mib), Anonymous: new(m.anonymous * mib), FreesLazily: m.lazy,
		})
	}
	job.Need, job.Enclosing = new(job.Breakdown.Need()), &accounting.Enclosing{Shared: shared * mib}
	return job
}

func sampleOf(job accounting.Job) step {
	return func(t *Tracker) {
		t.BeginSample()
		t.AddSample(0, job)
	}
}

func sample(shared int64, members ...member) step {
	return sampleOf(jobOf(shared, members...))
}

// ownSample returns a sample of a job with one process and its own cgroup.
func ownSample(version cgroup.Version, private int64) step {
	job := jobOf(0, member{1, private, private, false})
	job.Cgroup = &accounting.Cgroup{Version: int(version), Charged: job.Need}
	return sampleOf(job)
}

func status(pid int, rss, anonymous, highWater int64) Process {
	return Process{PID: pid, RSS: rss * mib, Anonymous: anonymous * mib, HighWater: highWater * mib}
}

func forked(p Process) Process {
	p.Forked = true
	return p
}

func poll(processes ...Process) step {
	return func(t *Tracker) { t.AddPoll(0, Poll{Processes: processes}) }
}

func charged(need, cache, peak int64, processes ...Process) step {
	usage := cgroup.Usage{Charged: (need + cache) * mib, Reclaimable: cache * mib, Peak: new(peak * mib)}
	return func(t *Tracker) { t.AddPoll(0, Poll{Processes: append(processes, status(99, 1, 1, 1)), Usage: &usage}) }
}

func exit(maxRSS int64) step { return func(t *Tracker) { t.AddExit(maxRSS * mib) } }

func TestPeakOfReadings(t *testing.T) {
	small := sample(0, member{1, 5, 5, false})
	for name, c := range map[string]struct {
		steps       []step
		least, most int64
		source      Source
		exact       bool
	}{
		"the largest sample": {[]step{small, sample(700, member{1, 9, 9, false}), small}, 709, 709, Sampled, true},
		"a maximum between samples is added to the shared memory": {
			[]step{sample(100, member{1, 5, 5, false}), poll(status(1, 110, 5, 110)), poll(status(1, 305, 200, 305)), small}, 300, 300, VmHWM, true,
		},
		"the maxima of several processes add up": {
			[]step{small, poll(status(1, 5, 5, 5), status(2, 100, 100, 100), status(3, 100, 100, 100))}, 205, 205, VmHWM, true,
		},
		"a fork adds nothing": {
			[]step{sample(0, member{1, 200, 200, false}), poll(status(1, 900, 200, 900), forked(status(2, 200, 200, 900)))}, 200, 200, Sampled, true,
		},
		"a fork that starts a program adds that": {
			[]step{
				sample(0, member{1, 200, 200, false}), poll(status(1, 200, 200, 200), forked(status(2, 200, 200, 200))),
				poll(status(1, 200, 200, 200), forked(status(2, 50, 50, 50))),
			}, 250, 250, VmHWM, true,
		},
		"a spike between polls errs high": {
			[]step{small, poll(status(1, 5, 5, 5)), poll(status(1, 5, 5, 300))}, 300, 309, VmHWM, false,
		},
		"a process that ends while it grows": {
			[]step{small, poll(status(1, 5, 5, 5), status(2, 50, 50, 50)), poll(status(1, 5, 5, 5), status(2, 70, 70, 70)), poll(status(1, 5, 5, 5))},
			95, 103, VmHWM, false,
		},
		"the spikes of several processes between two polls add up": {
			[]step{small, poll(status(1, 5, 5, 5), status(2, 5, 5, 5)), poll(status(1, 5, 5, 105), status(2, 5, 5, 105))}, 210, 218, VmHWM, false,
		},
		"maxima that may have overlapped between two polls": {
			[]step{small, poll(status(1, 35, 35, 35), status(2, 5, 5, 5)), poll(status(1, 5, 5, 35), status(2, 35, 35, 35))}, 70, 78, VmHWM, false,
		},
		"a sample during which the job forked has too little": {
			[]step{
				sample(0, member{1, 100, 100, false}), poll(status(1, 100, 100, 100)), (*Tracker).BeginSample,
				poll(status(1, 100, 100, 100), forked(status(2, 100, 100, 100))),
				func(t *Tracker) { t.AddSample(0, jobOf(0, member{1, 50, 100, false})) },
				poll(status(1, 100, 100, 100), forked(status(2, 130, 130, 130))),
			}, 130, 130, VmHWM, true,
		},
		"a spike just before the exit": {[]step{small, poll(status(1, 5, 5, 5)), exit(300)}, 300, 309, Rusage, false},
		"a file that is being mapped at the exit": {
			[]step{small, poll(status(1, 5, 5, 5)), poll(status(1, 105, 5, 105)), exit(517)}, 5, 5, Sampled, true,
		},
		"a heap that is mapped three times": {
			[]step{sample(256, member{1, 20, 20, false}), poll(status(1, 280, 20, 280)), poll(status(1, 540, 20, 540)), exit(790)}, 276, 276, Sampled, true,
		},
		"pages freed with MADV_FREE stay in RSS": {
			[]step{sample(0, member{1, 36, 68, true}), poll(status(1, 68, 68, 68)), poll(status(1, 324, 324, 324)), exit(324)}, 36, 36, Sampled, true,
		},
		"pages freed before a sample has shown any": {
			[]step{
				small, charged(500, 0, 0), small, charged(531, 32, 0, status(1, 68, 68, 68)), charged(530, 64, 0, status(1, 100, 100, 100)),
				sample(0, member{1, 4, 100, true}), exit(104),
			}, 36, 44, Rusage, false,
		},
		"the charge between samples": {[]step{ownSample(cgroup.V2, 5), charged(5, 0, 5), charged(200, 40, 240)}, 200, 200, Cgroup, true},
		"the charge just before another process enters the cgroup": {
			[]step{ownSample(cgroup.V2, 5), charged(5, 0, 5), charged(60, 0, 60), small}, 60, 68, Cgroup, false,
		},
		"a spike in the cgroup's peak": {
			[]step{ownSample(cgroup.V2, 5), charged(5, 40, 45), charged(5, 40, 248)}, 208, 208, Cgroup, false,
		},
		"cache that grows": {
			[]step{ownSample(cgroup.V2, 5), charged(5, 0, 5), charged(5, 100, 107), charged(5, 400, 407)}, 5, 5, Sampled, true,
		},
		"a scratch file that is written and removed": {
			[]step{ownSample(cgroup.V2, 5), charged(5, 0, 5), charged(5, 50, 55), charged(5, 100, 105), charged(5, 0, 150)}, 5, 5, Sampled, true,
		},
		"a spike for which cache gave way": {
			[]step{ownSample(cgroup.V2, 5), charged(5, 395, 400, status(1, 5, 5, 5)), charged(5, 100, 400, status(1, 5, 5, 300))},
			300, 309, VmHWM, false,
		},
		"a mapped file is no higher than the cgroup allows": {
			[]step{ownSample(cgroup.V2, 5), charged(5, 0, 5), charged(5, 0, 5), exit(517)}, 5, 5, Sampled, true,
		},
	} {
		var tracker Tracker
		for _, step := range c.steps {
			step(&tracker)
		}
		got := tracker.Peak()
		if *got.Bytes < c.least*mib || *got.Bytes > c.most*mib || got.Source != c.source || got.Exact != c.exact {
			t.Errorf("%s: got %s from %s, exact %v", name, size.Format(*got.Bytes), got.Source, got.Exact)
		}
	}
}

func TestReclaimableSlabOnV1IsNotCounted(t *testing.T) {
	var tracker Tracker
	ownSample(cgroup.V1, 5)(&tracker)
	charged(5, 0, 5)(&tracker)
	ownSample(cgroup.V1, 5)(&tracker)
	tracker.AddPoll(0, Poll{Processes: []Process{status(1, 5, 5, 5)}, Usage: &cgroup.Usage{Version: cgroup.V1, Charged: 305 * mib, Kernel: 300 * mib}})
	if got := *tracker.Peak().Bytes; got != 5*mib {
		t.Errorf("got %s", size.Format(got))
	}
	if !tracker.WantsSample() {
		t.Error("only a sample can tell what the kernel's memory is, and none is wanted")
	}
}

func TestSharedGrowthWantsASampleAtOnceAndPrivateGrowthWaits(t *testing.T) {
	tracker := Tracker{SamplesOnDemand: true}
	sample(0, member{1, 5, 5, false})(&tracker)
	for _, c := range []struct {
		private, shared int64
		wants, growing  bool
	}{{5, 0, false, true}, {50, 0, false, true}, {50, 0, true, false}, {50, 100, true, true}} {
		tracker.AddPoll(0, Poll{Processes: []Process{status(1, c.private, c.private, c.private)}, Usage: &cgroup.Usage{Charged: (c.private + c.shared) * mib, Shared: c.shared * mib}})
		if tracker.WantsSample() != c.wants || tracker.IsGrowing() != c.growing || *tracker.Peak().Bytes != c.private*mib {
			t.Errorf("%+v: wants %v, growing %v, peak %d", c, tracker.WantsSample(), tracker.IsGrowing(), *tracker.Peak().Bytes)
		}
	}
}

func TestUnsampledSharedMemoryErrsHigh(t *testing.T) {
	// shared returns a poll with these MiB of shared memory: in the cgroup's counter, mapped by each of the job's two
	// processes, in tmpfs, and mapped by another process.
	shared := func(counter, mapped, tmpfs, other int64) step {
		processes := []Process{status(1, 5, 5, 5), status(2, 0, 0, 0)}
		processes[0].Shared, processes[1].Shared = mapped*mib, mapped*mib
		return func(t *Tracker) {
			t.AddPoll(0, Poll{processes, &cgroup.Usage{Charged: counter * mib, Shared: counter * mib}, tmpfs * mib, other * mib, 0})
		}
	}
	job := jobOf(0, member{1, 5, 5, false})
	next := sampleOf(job)
	none := shared(0, 0, 0, 0)
	for name, c := range map[string]struct {
		steps     []step
		contended bool
		want      int64
	}{
		"gone before the sample": {[]step{shared(100, 0, 0, 0), none, next}, false, 113},
		"gone during the sample": {[]step{shared(100, 0, 0, 0), next, none}, false, 113},
		"seen by the sample":     {[]step{shared(100, 0, 0, 0), next, shared(100, 0, 0, 0), none}, false, 5},
		"kept, beside private memory that has gone": {
			[]step{
				func(t *Tracker) {
					t.AddPoll(0, Poll{Processes: []Process{status(1, 25, 25, 25)}, Usage: &cgroup.Usage{Charged: 120 * mib, Shared: 100 * mib}})
				},
				shared(100, 0, 0, 0), next,
			}, false, 133,
		},
		"a busy process's":                {[]step{shared(100, 0, 0, 0), none, next}, true, 5},
		"a window beside that process":    {[]step{shared(150, 100, 0, 50), none, next}, true, 113},
		"a window beside unmapped memory": {[]step{shared(300, 100, 0, 0), none, next}, true, 113},
		"an active process's, which no sample has seen": {
			[]step{shared(50, 0, 0, 50), shared(100, 0, 0, 0), none, next}, false, 5,
		},
		"files beside that process":       {[]step{shared(150, 0, 100, 0), none, next}, true, 113},
		"files of another cgroup":         {[]step{shared(0, 0, 100, 0), none, next}, true, 5},
		"mappings of what was there, too": {[]step{shared(50, 100, 0, 50), none, next}, true, 5},
	} {
		tracker := Tracker{SamplesOnDemand: true}
		job.Enclosing.Contended = c.contended
		for _, step := range append([]step{next, none}, c.steps...) {
			step(&tracker)
		}
		if got := tracker.Peak(); *got.Bytes != c.want*mib || got.Exact != (c.want == 5) {
			t.Errorf("%s: got %s, exact %v", name, size.Format(*got.Bytes), got.Exact)
		}
	}
}

func TestSharedMemoryThatHasGoneIsNotAddedToTheNextPhase(t *testing.T) {
	var tracker Tracker
	sample(200, member{1, 5, 5, false})(&tracker)
	for _, c := range []struct{ shared, private int64 }{{200, 5}, {0, 5}, {0, 150}} {
		process := status(1, c.shared+c.private, c.private, 205)
		process.Shared = c.shared * mib
		tracker.AddPoll(0, Poll{Processes: []Process{process}, Usage: &cgroup.Usage{Charged: process.RSS, Shared: process.Shared}})
	}
	if got := tracker.Peak(); *got.Bytes != 205*mib || !got.Exact {
		t.Errorf("got %s, exact %v", size.Format(*got.Bytes), got.Exact)
	}
}

func TestEstimatesFromBeforeMADVFreeWasSeenAreDropped(t *testing.T) {
	heap := func(rss, live int64) step {
		usage := cgroup.Usage{Version: cgroup.V2, Charged: live*mib + rss*size.KiB, Kernel: rss * size.KiB}
		return func(t *Tracker) { t.AddPoll(0, Poll{Processes: []Process{status(1, rss, rss, rss)}, Usage: &usage}) }
	}
	tracker := Tracker{SamplesOnDemand: true}
	for _, step := range []step{
		sample(0, member{1, 1, 1, false}), heap(1, 1),
		// This sample read the process before its first MADV_FREE.
		(*Tracker).BeginSample, heap(60, 20), func(t *Tracker) { t.AddSample(0, jobOf(0, member{1, 20, 20, false})) },
		heap(100, 20), sample(0, member{1, 20, 100, true}), heap(100, 20), heap(0, 0), sample(0),
	} {
		step(&tracker)
	}
	if got := *tracker.Peak().Bytes; got != 20*mib {
		t.Errorf("got %s", size.Format(got))
	}
}

func TestPagesCopiedOnWriteBetweenSamples(t *testing.T) {
	// A parent and its child share 100 MiB, in a cgroup with one other process.
	family := func(copied, other int64) step {
		return func(t *Tracker) {
			t.AddPoll(0, Poll{
				Processes: []Process{status(1, 100, 100, 100), forked(status(2, 100, 100, 100))},
				Usage:     &cgroup.Usage{Charged: (100 + copied + other) * mib}, OthersAnonymous: other * mib,
			})
		}
	}
	origin := func(t *Tracker) { t.AddPoll(0, Poll{Usage: &cgroup.Usage{}}) }
	both := sample(0, member{1, 50, 100, false}, member{2, 50, 100, false})
	for copied, want := range map[int64]int64{0: 100, 40: 148} {
		var tracker Tracker
		for _, step := range []step{sample(0), origin, family(0, 0), both, family(copied, 70), family(0, 0), both} {
			step(&tracker)
		}
		if got := tracker.Peak(); *got.Bytes != want*mib || got.Exact != (copied == 0) {
			t.Errorf("%d MiB copied: got %s, exact %v", copied, size.Format(*got.Bytes), got.Exact)
		}
	}
}

func TestEmptySampleGivesNoPeak(t *testing.T) {
	var tracker Tracker
	sample(0)(&tracker)
	if got := tracker.Peak(); got.Bytes != nil || got.Source != None {
		t.Errorf("got %+v", got)
	}
}

func TestEarlierPeak(t *testing.T) {
	for name, c := range map[string]struct{ peak, cache, faulted, want int64 }{
		"a spike":                  {300, 10, 320, 300},
		"a file in tmpfs, removed": {300, 10, 20, 290},
		"cache":                    {600, 590, 20, 20},
		"a spike, and then cache":  {600, 590, 320, 320},
	} {
		usage := cgroup.Usage{Peak: new(c.peak * mib), Reclaimable: c.cache * mib, Faulted: c.faulted * mib}
		if got := Earlier(usage); got != c.want*mib {
			t.Errorf("%s: got %s", name, size.Format(got))
		}
	}
}

func TestTimelineKeepsASpikeHoweverLongTheRun(t *testing.T) {
	var timeline Timeline
	for second := range 100_000 {
		need := int64(100)
		if second == 50_000 {
			need = 700
		}
		timeline.add(time.Duration(second)*time.Second, need)
	}
	half := strings.Repeat("▂", 23)
	if got := timeline.Bars(); got != half+"█"+half+"▂" {
		t.Errorf("got %s", got)
	}
}

func TestBreakdownComesFromASteadySample(t *testing.T) {
	mapped := func(mebibytes int64) step { return sample(mebibytes, member{pid: 1}) }
	unheld := func(mebibytes int64) step {
		job := jobOf(0)
		job.Breakdown.OtherShared, job.Need = mebibytes*mib, new(mebibytes*mib)
		return sampleOf(job)
	}
	for name, c := range map[string]struct {
		steps    []step
		segments int64
	}{
		"a sample during the exit":   {[]step{mapped(48), mapped(48), unheld(49)}, 48},
		"a writer about to detach":   {[]step{mapped(49), unheld(48), unheld(48)}, 0},
		"a brief and higher mapping": {[]step{mapped(52), unheld(48), unheld(48)}, 52},
	} {
		var tracker Tracker
		for _, step := range c.steps {
			step(&tracker)
		}
		if got := tracker.Peak().Breakdown; got.Segments != c.segments*mib {
			t.Errorf("%s: the peak is made of %+v", name, got)
		}
	}
}

// When the shared memory of other processes changes too, only the job's own RSS shows that the job's has grown.
func TestASegmentThatGrowsDuringASampleCountsOnce(t *testing.T) {
	sampled := func(mapped, other int64) step {
		job := jobOf(mapped, member{pid: 1})
		job.Breakdown.OtherShared = other * mib
		job.Need, job.Enclosing.Shared, job.Enclosing.Contended = new(job.Breakdown.Need()), (mapped+other)*mib, true
		return sampleOf(job)
	}
	polled := func(mapped, counter int64) step {
		process := Process{PID: 1, RSS: mapped * mib, Shared: mapped * mib, HighWater: mapped * mib}
		usage := cgroup.Usage{Version: cgroup.V2, Charged: counter * mib, Shared: counter * mib}
		return func(t *Tracker) { t.AddPoll(0, Poll{Processes: []Process{process}, Usage: &usage}) }
	}
	var tracker Tracker
	for _, step := range []step{sampled(0, 0), polled(0, 0), polled(10, 10), sampled(12, 24), polled(48, 112), polled(0, 48), sampled(0, 48)} {
		step(&tracker)
	}
	if got := *tracker.Peak().Bytes; got > 56*mib {
		t.Errorf("a job of 48 MiB has a peak of %s", size.Format(got))
	}
}

// At a fixed interval, no sample comes in time to show whose shared memory the counter has, so only the job's RSS counts.
func TestUnmappedSharedMemoryCountsOnlyWithSamplesOnDemand(t *testing.T) {
	for onDemand, want := range map[bool]int64{true: 113, false: 5} {
		tracker := Tracker{SamplesOnDemand: onDemand}
		small := sample(0, member{1, 5, 5, false})
		small(&tracker)
		for _, shared := range []int64{0, 100, 0} {
			usage := cgroup.Usage{Charged: shared * mib, Shared: shared * mib}
			tracker.AddPoll(0, Poll{Processes: []Process{status(1, 5, 5, 5)}, Usage: &usage})
		}
		small(&tracker)
		if got := *tracker.Peak().Bytes; got != want*mib {
			t.Errorf("samples on demand = %v: got %s, want %d MiB", onDemand, size.Format(got), want)
		}
	}
}

// A sample reads the counters later than the poll before it, so it already has the growth between the two.
func TestKernelMemoryThatGrowsDuringASampleCountsOnce(t *testing.T) {
	sampled := func(kernel int64) step {
		job := jobOf(0, member{pid: 1})
		job.Breakdown.Kernel, job.Enclosing.Kernel = kernel*mib, kernel*mib
		job.Need = new(job.Breakdown.Need())
		return sampleOf(job)
	}
	polled := func(kernel int64) step {
		usage := cgroup.Usage{Version: cgroup.V2, Charged: kernel * mib, Kernel: kernel * mib}
		return func(t *Tracker) { t.AddPoll(0, Poll{Processes: []Process{{PID: 1}}, Usage: &usage}) }
	}
	for name, c := range map[string]struct {
		steps []step
		want  int64
	}{
		"all of it in the sample":     {[]step{polled(28), sampled(48), polled(48)}, 48},
		"more of it after the sample": {[]step{polled(28), sampled(48), polled(100)}, 108}, // with the tolerance of an inexact peak
	} {
		tracker := Tracker{SamplesOnDemand: true}
		for _, step := range slices.Concat([]step{sampled(0), polled(0)}, c.steps, []step{polled(0), sampled(0)}) {
			step(&tracker)
		}
		if got := *tracker.Peak().Bytes; got != c.want*mib {
			t.Errorf("%s: got %s, want %d MiB", name, size.Format(got), c.want)
		}
	}
}
