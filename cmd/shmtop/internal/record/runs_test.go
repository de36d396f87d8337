package record

import (
	"slices"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/oom"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

func summaries(records ...*Record) []*Summary { return summarize(records, epoch.Add(time.Hour)) }

func TestARequeueAndAReusedNumberAreRunsOfTheirOwn(t *testing.T) {
	lastYear, first, second := newRecord("7", "n1", -365*day, 1), newRecord("7", "n1", 0, 2), newRecord("7", "n2", day, 3)
	second.Job.Restarts = 1
	runs := summaries(second, lastYear, first)
	wantPeaks(t, runs, 1, 2, 3)
	latest := Latest(runs)
	wantPeaks(t, latest, 3)
	wantPeaks(t, Earlier(runs, latest[0]), 2)
}

func TestAnArrayLeavesOutTheTasksOfAnEarlierOneWithItsNumber(t *testing.T) {
	task := func(id, number string, submitted, started time.Duration, peakMiB int64) *Record {
		r := newRecord(id, "n1", started, peakMiB)
		r.Job.Number, r.Job.Submitted = number, epoch.Add(submitted)
		return r
	}
	requeued := task("7_10", "7", 2*day, 2*day, 4)
	requeued.Job.Restarts = 1
	runs := summaries(task("7_1", "8", -day, -day, 1), task("7_2", "8", 0, 0, 2), task("7_10", "7", 0, day, 3), requeued)
	wantPeaks(t, Latest(runs), 2, 4)
}

func TestANodesClockMayLagTheControllers(t *testing.T) {
	lagging, other := newRecord("7_1", "n1", -time.Minute, 1), newRecord("7_2", "n2", 0, 2)
	lagging.Job.Number, lagging.Job.Submitted = "8", epoch
	wantPeaks(t, Latest(summaries(lagging, other)), 1, 2)
}

// Slurm counts a restart as soon as a job is requeued, but dates the job anew only when its nodes have finished.
func TestARunThatWasDescribedWhileItWasRequeued(t *testing.T) {
	early, late, second := newRecord("7", "n1", 0, 3), newRecord("7", "n2", time.Second, 1), newRecord("7", "n1", day, 2)
	late.Job.Submitted, late.Job.Restarts, second.Job.Restarts = epoch, 1, 1
	runs := summaries(early, late, second)
	wantPeaks(t, runs, 3, 2)
	wantPeaks(t, Earlier(runs, runs[1]), 3)
	runs = summaries(late, second)
	wantPeaks(t, Earlier(runs, runs[1]), 1)
}

func TestANodeThatTheControllerDidNotAnswerJoinsItsRun(t *testing.T) {
	described, bare := newRecord("7", "n1", 0, 10), newRecord("7", "n2", time.Second, 20)
	described.Job.Nodes, described.Job.Name = "n[1-2]", "solver"
	bare.Job = Job{Number: "7", ID: "7", UID: described.Job.UID}
	runs := summaries(bare, described)
	wantPeaks(t, runs, 20)
	if run := runs[0]; run.Job.Name != "solver" || len(run.Missing) > 0 || *run.Report.SuggestedMem != *bare.Report.SuggestedMem {
		t.Errorf("got %+v", run)
	}
}

func TestOnlyAWholeRunHasASuggestion(t *testing.T) {
	for name, test := range map[string]struct {
		change            func(*Record)
		running, suggests bool
		stale             []string
	}{
		"ended":       {change: func(*Record) {}, suggests: true},
		"running":     {change: func(r *Record) { r.Running = true }, running: true},
		"crashed":     {change: func(r *Record) { r.Running, r.Updated = true, r.Start }, stale: []string{"n1"}},
		"OOM":         {change: func(r *Record) { r.Report.OOM = &oom.Event{Kills: 1} }},
		"unmeasured":  {change: func(r *Record) { r.Report.Bytes = nil }},
		"unseen node": {change: func(r *Record) { r.Job.Nodes = "n[1-2]" }},
	} {
		r := newRecord("7", "n1", 0, 10)
		test.change(r)
		run := summaries(r)[0]
		if run.Running != test.running || (run.Report.SuggestedMem != nil) != test.suggests || !slices.Equal(run.Stale, test.stale) {
			t.Errorf("%s: got %+v, which suggests %v", name, run, run.Report.SuggestedMem)
		}
	}
}

func TestWasteIsWhatEachNodeHeldAboveItsPeak(t *testing.T) {
	// The recorder of n1 saw the run twice, over two hours in all.
	first, second, other := newRecord("7", "n1", 0, 512), newRecord("7", "n1", time.Hour, 100), newRecord("7", "n2", 0, 256)
	second.Job.Submitted = first.Job.Submitted
	other.Report.Requested = new(int64(2 * size.GiB))
	if requested, wasted := summaries(first, second, other)[0].GiBHours(); requested != 2+2 || wasted != 1+1.75 {
		t.Errorf("%v GiB-hours were requested and %v wasted", requested, wasted)
	}
	other.Report.OOM = &oom.Event{Kills: 1}
	if _, wasted := summaries(first, second, other)[0].GiBHours(); wasted != 0 {
		t.Errorf("%v GiB-hours were wasted by a run that had too little", wasted)
	}
}
