package metrics

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
	"github.com/onecopy-hpc/onecopy/internal/diagnosis"
)

func TestLabelsAreShortValidAndDistinct(t *testing.T) {
	reading := sampler.Reading{Report: &accounting.Report{}, Runs: map[string][]diagnosis.Run{}}
	add := func(id string) {
		reading.Report.Jobs = append(reading.Report.Jobs, accounting.Job{ID: id, User: id, Command: id})
		reading.Runs[id] = []diagnosis.Run{{ID: id}}
	}
	for _, filler := range []string{"a", "計", "🧪", "\xff", "\n"} {
		for _, prefix := range []string{"unit:", "unit:a", "unit:ab", "unit:abc"} {
			long := prefix + strings.Repeat(filler, 4000)
			add(long + "1")
			add(long + "2")
			add(label(long+"1", maxIDBytes)) // an ID that imitates another's label
		}
	}
	families, err := registryOf(collector{read: func() sampler.Reading { return reading }}).Gather()
	if err != nil {
		t.Fatal(err)
	}
	documented := map[string]int{"job_id": 256, "run": 256, "user": 64, "program": 64, "kind": 64}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			for _, pair := range metric.GetLabel() {
				if value := pair.GetValue(); len(value) > documented[pair.GetName()] || !utf8.ValidString(value) {
					t.Fatalf("%s has %s=%q", family.GetName(), pair.GetName(), value)
				}
			}
		}
	}
}

func TestAnOrdinaryLabelIsUnchanged(t *testing.T) {
	for _, id := range []string{"slurm:123", "unit:計算.service", strings.Repeat("a", 252)} {
		if got := label(id, maxIDBytes); got != id {
			t.Errorf("%q became %q", id, got)
		}
	}
}
