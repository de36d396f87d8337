package history

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/oom"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// newRun returns an ended run that had 4 CPUs and 1 GiB on one node.
func newRun(id string, peakMiB int64) *record.Summary {
	r := report.New("n1", peak.Peak{Bytes: new(peakMiB * size.MiB), Exact: true}, 0, 0)
	r.ApplyAllocation(slurm.Allocation{Bytes: size.GiB, CPUs: 4}, slurm.KillsOnCharge)
	return &record.Summary{Job: record.Job{ID: id}, Report: r, Records: []*record.Record{{Node: "n1", Report: r}}}
}

func endedAs(state string) outcome { return outcome{state: state, end: time.Now()} }

func wantText(t *testing.T, s section, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if text := s.text(0); !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func TestSlurmsStateDecidesOnTheSuggestion(t *testing.T) {
	for _, test := range []struct {
		slurm              outcome
		suggests, cutShort bool
		text               string
	}{
		{endedAs("COMPLETED"), true, false, "next time: --mem=128M, or --mem-per-cpu=32M"},
		{outcome{}, true, false, "Slurm did not say how the job ended"},
		{endedAs("TIMEOUT"), true, true, "it ran out of time"},
		{endedAs("FAILED"), false, true, "it failed, so"},
		{endedAs("OUT_OF_MEMORY"), false, true, "next time: more than 1 GiB a node"},
		{outcome{state: "RUNNING"}, false, true, "needed 100 MiB (10%) so far"},
	} {
		j := newJob(newRun("7", 100), nil, test.slurm)
		if (j.SuggestedMem != nil) != test.suggests || j.CutShort != test.cutShort {
			t.Errorf("%q: got %+v", test.slurm.state, j)
		}
		wantText(t, j, test.text)
	}
}

func TestARequeuedJobsSuggestionCoversItsEarlierRuns(t *testing.T) {
	last := newRun("7", 100)
	last.Job.Restarts = 1
	j := newJob(last, []*record.Summary{newRun("7", 500)}, endedAs("COMPLETED"))
	wantText(t, j, "--mem=608M, or --mem-per-cpu=152M", "this is run 2, and earlier runs reached 500 MiB")
}

func TestARankingSuggestsWhatTheJobsOwnReportDoes(t *testing.T) {
	t.Setenv("PATH", "") // there is no sacct
	source := Source{Store: &record.Store{Dir: filepath.Join(t.TempDir(), "records")}, Warn: func(err error) { t.Error(err) }}
	for restarts, peakMiB := range []int64{500, 100} {
		start := time.Unix(int64(restarts+1)*3600, 0)
		err := source.Store.Save(&record.Record{
			Version: record.Version, Job: record.Job{Number: "7", ID: "7", Submitted: start, Restarts: restarts}, Node: "n1",
			Start: start, Updated: start.Add(time.Minute), Report: newRun("7", peakMiB).Report,
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	ranking, err := source.Rank(t.Context(), record.Query{}, ByJob, 1)
	if err != nil {
		t.Fatal(err)
	}
	wantText(t, ranking.Jobs[0], "needed 100 MiB", "--mem=608M")
}

func TestAReportWaitsForTheLastRecordOfAJobThatHasJustEnded(t *testing.T) {
	source := Source{Store: &record.Store{Dir: filepath.Join(t.TempDir(), "records")}}
	saved := &record.Record{
		Version: record.Version, Job: record.Job{Number: "7", ID: "7"}, Node: "n1", Start: time.Now(), Updated: time.Now(), Running: true,
		Report: newRun("7", 100).Report,
	}
	err := source.Store.Save(saved)
	runs, readErr := source.Store.Job("7")
	if err != nil || readErr != nil {
		t.Fatal(err, readErr)
	}
	for _, slurm := range []outcome{{state: "RUNNING"}, {state: "COMPLETED", end: time.Now().Add(-time.Minute)}} {
		if source.awaitLastRecords(t.Context(), outcomes{runs[0]: slurm}) {
			t.Errorf("the report has waited for %+v", slurm)
		}
	}
	saved.Running = false
	if err := source.Store.Save(saved); err != nil {
		t.Fatal(err)
	}
	if !source.awaitLastRecords(t.Context(), outcomes{runs[0]: endedAs("COMPLETED")}) {
		t.Error("the report has not waited")
	}
}

func TestAJobThatRanOutOfMemoryNeededMoreThanItsPeak(t *testing.T) {
	seenByKernel := newRun("7_1", 1000)
	seenByKernel.Report.OOM = &oom.Event{Kills: 1}
	for _, j := range []*Job{newJob(seenByKernel, nil, outcome{}), newJob(newRun("7_1", 1000), nil, endedAs("OUT_OF_MEMORY"))} {
		wantText(t, j, "needed at least 1000 MiB")
		wantText(t, newArray("7", []*Job{j}), "maximum at least 1000 MiB", "1 GiB  at least 1000 MiB")
		ranking := Ranking{Total: Group{Jobs: 1}, Jobs: []*Job{j}, by: ByJob}
		if text := ranking.Text(0); !strings.Contains(text, "at least 1000 MiB") {
			t.Errorf("the ranking is:\n%s", text)
		}
	}
}

func TestAKillFarBelowTheJobsLimitDoesNotCallForMore(t *testing.T) {
	for peakMiB, want := range map[int64]string{1024: "next time: more than 1 GiB", 100: "a step's own --mem, or the node"} {
		run := newRun("7", peakMiB)
		run.Report.OOM = &oom.Event{Kills: 1, Limit: new(int64(size.GiB)), Peak: new(peakMiB * size.MiB)}
		wantText(t, newJob(run, nil, endedAs("OUT_OF_MEMORY")), want)
	}
}

// The recorder polls a job often, but samples it rarely while only its private memory grows.
func TestAJobWithOneSampleHasATimeline(t *testing.T) {
	run := newRun("7", 100)
	run.Report.Samples, run.Report.Timeline.Need = 1, []int64{0, 3, 5, 7}
	wantText(t, newJob(run, nil, outcome{}), "n1 100 MiB ▁▄▆█")
}

func TestAJobThatWasHardlySeenSaysSo(t *testing.T) {
	run := newRun("7", 0)
	run.Report.Bytes = nil
	run.Report.AddLargeGap("it ended before the first sample")
	j := newJob(run, nil, endedAs("COMPLETED"))
	wantText(t, j, "too little was seen", "next time: no suggestion", "before the first sample")
	wantText(t, newArray("7", []*Job{j}), "too little was seen", "no suggestion")
}

func TestOneRequestCoversAnArray(t *testing.T) {
	var tasks []*Job
	for i := range int64(100) {
		tasks = append(tasks, newJob(newRun(fmt.Sprint("7_", i), 1+i), nil, endedAs("COMPLETED")))
	}
	with := func(peakMiB int64, slurm outcome) *Array {
		return newArray("7", append(slices.Clone(tasks), newJob(newRun("7_100", peakMiB), nil, slurm)))
	}
	wantText(t, newArray("7", tasks), "median 50 MiB, 95th percentile 95 MiB, maximum 100 MiB", "--mem=128M, or --mem-per-cpu=32M\n\n")
	wantText(t, with(500, outcome{state: "RUNNING"}), "1 running", "median 50 MiB, 95th percentile 95 MiB, maximum 500 MiB",
		"--mem=608M, or --mem-per-cpu=152M", "may need more: 7_100")
	wantText(t, with(5, endedAs("FAILED")), "--mem=128M", "may need more: 7_100")
	wantText(t, with(5, endedAs("TIMEOUT")), "--mem=128M", "may need more: 7_100")
	killed := with(5, endedAs("OUT_OF_MEMORY"))
	wantText(t, killed, "no suggestion, since 7_100 ran out of memory")
	if killed.SuggestedMem != nil {
		t.Errorf("after an OOM kill, it suggests %s", killed.SuggestedMem)
	}
}

func TestIDsAsPeopleTypeThem(t *testing.T) {
	for typed, want := range map[string]string{
		"7": "7", " 7, 8_0,9+1 ": "7 8_0 9+1", "7.batch 7_5.0 7+1.extern": "7 7_5 7+1", "slurm:007_05": "7_5", "7;main": "7", "7_*": "7",
		"7_[1,4-8:2%3],9": "7[{1 1 1} {4 8 2}] 9",
		"":                "", ",": "", "0": "", "-7": "", "7_": "", "7_[a]": "", "7_[1-3:0]": "", "../7": "", "7+[1]": "", "99999999999999999999": "",
	} {
		selectors, err := parseSelectors([]string{typed})
		var got []string
		for _, s := range selectors {
			got = append(got, s.id+strings.TrimPrefix(fmt.Sprint(s.tasks), "[]"))
		}
		if strings.Join(got, " ") != want || (err != nil) != (want == "") {
			t.Errorf("%q gives %q and %v, want %q", typed, got, err, want)
		}
	}
}
