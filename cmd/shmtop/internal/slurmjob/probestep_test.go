package slurmjob

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
)

func TestANodeIsCompleteOnlyWithItsFinalReport(t *testing.T) {
	remote, local := report.New("n2", peak.Peak{}, 0, 0), report.New("n1", peak.Peak{}, 0, 0)
	local.MarkEnded(0, false)
	for wantGaps, event := range map[string]probeEvent{
		"": {Node: "n2", Result: remote},
		"not seen to the end: srun: error: n2: task 0: Killed": {Node: "n2", SoFar: remote},
	} {
		line, err := json.Marshal(event)
		if err != nil {
			t.Fatal(err)
		}
		step := probeStep{events: map[string]probeEvent{}}
		step.handleLine(line, nil)
		step.handleLine([]byte("srun: error: n2: task 0: Killed"), nil)
		r, _ := step.latest("n2", local)
		if strings.Join(r.Gaps, "\n") != wantGaps || (r.SuggestedMem != nil) != (wantGaps == "") {
			t.Errorf("want the gaps %q, and a suggestion only without them:\n%s", wantGaps, r.Summary())
		}
	}
}
