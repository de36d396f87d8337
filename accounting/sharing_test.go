package accounting

import (
	"slices"
	"testing"
)

func TestSharedWithIsCappedAndCounted(t *testing.T) {
	for _, jobs := range []int{1, MaxSharedWith + 1, MaxSharedWith + 2, 2000} {
		var sample Sample
		var ids []string
		for pid := 1000; pid < 1000+jobs; pid++ {
			sample.Processes = append(sample.Processes, ProcessSample{PID: pid, Holdings: []Holding{{Segment: window}}})
			ids = append(ids, treeID(pid))
		}
		report := Derive(&sample)
		for i, job := range report.Jobs {
			segment := job.Segments[0]
			want := slices.Concat(ids[:i], ids[i+1:])[:min(jobs-1, MaxSharedWith)]
			if !slices.Equal(segment.SharedWith, want) || segment.SharedWithCount != jobs-1 {
				t.Fatalf("of %d jobs, %s shares with %d: %v", jobs, job.ID, segment.SharedWithCount, segment.SharedWith)
			}
			if len(segment.HolderJobs) != jobs || &segment.HolderJobs[0] != &report.Jobs[0].Segments[0].HolderJobs[0] {
				t.Fatalf("of %d jobs, %s does not have the one list of all holders", jobs, job.ID)
			}
		}
	}
}
