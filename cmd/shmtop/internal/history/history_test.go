package history

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// newRun returns an ended run that had 4 CPUs and 1 GiB on one node.
func newRun(id string, peakMiB int64) *record.Summary {
	r := report.New("n1", peak.Peak{Bytes: new(peakMiB * size.MiB), Exact: true}, 0, 0)
	r.ApplyAllocation(slurm.Allocation{Bytes: size.GiB, CPUs: 4}, slurm.KillsOnCharge)
	return &record.Summary{Job: record.Job{ID: id}, Report: r, Records: []*record.Record{{Node: "n1", Report: r}}}
}

func endedAs(state string) outcome { return outcome{state: state, ended: true} }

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
