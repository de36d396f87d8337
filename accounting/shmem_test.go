package accounting

import (
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

func TestTransientSegmentsOfOtherProcessesAreNotGrowth(t *testing.T) {
	// steady and freeing are readings taken while another process is running, whose segment is new in each
	// reading. Sizes are in MiB.
	steady := func(counter, explained int64) shmemReading {
		return shmemReading{counter: counter * size.MiB, explained: explained * size.MiB, maxRemainder: counter * size.MiB, awake: true}
	}
	freeing := func(counter int64) shmemReading {
		r := steady(counter, 0)
		r.freeing = true
		return r
	}
	empty, left := steady(0, 0), steady(48, 0)
	for name, c := range map[string]struct {
		first, second []shmemReading
		unexplained   int64
	}{
		"a closed segment that is about to be freed": {[]shmemReading{empty}, []shmemReading{steady(64, 0), empty}, 0},
		"a segment that is freed slowly": {
			[]shmemReading{empty},
			[]shmemReading{steady(64, 0), freeing(56), freeing(48), freeing(40), freeing(32), freeing(16), empty},
			0,
		},
		"a segment that came and went during the first reading": {[]shmemReading{steady(40, 64), empty}, []shmemReading{empty}, 0},
		"a closed segment during the first reading": {
			[]shmemReading{steady(64, 0), empty}, []shmemReading{left, left, left, left, left}, 48,
		},
		"older memory": {[]shmemReading{left, left}, []shmemReading{left}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			var tracker shmemTracker
			for _, readings := range [][]shmemReading{c.first, c.second} {
				taken := 1
				for taken < len(readings) && !tracker.isSettledBy(readings[:taken]) {
					taken++
				}
				if taken < len(readings) || !tracker.isSettledBy(readings) {
					t.Fatalf("the scan should end with reading %d, and not before", len(readings))
				}
				tracker.accept(readings)
			}
			if tracker.unexplained != c.unexplained*size.MiB {
				t.Errorf("%s is left to the job, want %d MiB", size.Format(tracker.unexplained), c.unexplained)
			}
		})
	}
}

// The counter and another process's segment are read at different moments, between which the segment may grow or be
// freed. In each case the job has 48 MiB that it does not hold at the last scan, and nothing at the first.
func TestAChangingSegmentOfAnotherProcessDoesNotChangeTheGrowth(t *testing.T) {
	// A reading has the segment's size at the update before it, the counter, the segment's size, and the counter again.
	// Sizes are in MiB.
	type reading struct{ previous, before, held, after int64 }
	type scan []reading
	empty, left := reading{}, reading{0, 48, 0, 48}
	for name, scans := range map[string][]scan{
		"it grows during a reading":               {{empty}, {{20, 68, 34, 83}}},
		"it grows and is freed during a reading":  {{empty}, {{54, 102, 64, 101}, left}},
		"it is new, and seems to undo the rise":   {{empty}, {{0, 50, 50, 50}, left}},
		"it is new, and seems to undo a fall":     {{empty}, {{0, 96, 0, 96}}, {{0, 88, 42, 92}, left}},
		"it is closed during the first scan":      {{{0, 14, 0, 14}, {20, 20, 22, 23}}, {left}},
		"it is freed during the first scan":       {{{54, 54, 64, 54}, {20, 20, 22, 23}}, {left}},
		"the first scan has no clean reading":     {{{38, 48, 40, 48}, {54, 64, 64, 66}}, {left}},
		"it is being freed at the lowest reading": {{{0, 20, 20, 23}, {0, 10, 0, 10}, {45, 57, 57, 60}}, {left}},
		"it grows beside older memory":            {{{19, 120, 29, 130}, {0, 100, 0, 100}}, {{0, 148, 0, 148}}},
	} {
		t.Run(name, func(t *testing.T) {
			tracker := shmemTracker{entries: map[SegmentID]*shmemEntry{}}
			hold := func(mebibytes int64) {
				theirs := map[SegmentID]*segmentUse{{Kind: Memfd}: {Segment: Segment{Resident: mebibytes * size.MiB}}}
				tracker.update(nil, nil, theirs)
			}
			for _, given := range scans {
				// A scan that wants more readings than the case gives gets the last one again.
				var readings []shmemReading
				for len(readings) == 0 || !tracker.isSettledBy(readings) {
					r := given[min(len(readings), len(given)-1)]
					hold(r.previous)
					hold(r.held)
					readings = append(readings, tracker.divide(r.before*size.MiB, r.after*size.MiB, true))
				}
				tracker.accept(readings)
			}
			if tracker.unexplained != 48*size.MiB {
				t.Errorf("%s is left to the job, want 48 MiB", size.Format(tracker.unexplained))
			}
		})
	}
}
