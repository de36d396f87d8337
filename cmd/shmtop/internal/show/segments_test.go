package show

import (
	"slices"
	"testing"

	"github.com/onecopy-hpc/onecopy/accounting"
)

func TestSegmentsListEveryHolderJobOnce(t *testing.T) {
	const jobs = 100
	for _, reported := range []int{1, jobs - 2, jobs} {
		var sample accounting.Sample
		for i := range jobs {
			sample.Processes = append(sample.Processes, accounting.ProcessSample{
				PID: 1000 + i, Bystander: i >= reported, Holdings: []accounting.Holding{{Name: "table"}},
			})
		}
		s := listSegments(accounting.Derive(&sample))[0]
		if distinct := slices.Compact(slices.Sorted(slices.Values(s.Jobs))); len(s.Jobs) != jobs || len(distinct) != jobs {
			t.Fatalf("with %d jobs reported, the holders are %v", reported, s.Jobs)
		}
		leftOut := s.Jobs[reported:]
		if len(s.Holders) != reported || s.SharedWithCount != len(leftOut) ||
			!slices.Equal(s.SharedWith, leftOut[:min(len(leftOut), accounting.MaxSharedWith)]) {
			t.Errorf("with %d jobs reported: %+v", reported, s.Segment)
		}
	}
}
