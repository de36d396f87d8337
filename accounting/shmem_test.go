package accounting

import (
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

func TestTransientSegmentsOfOtherProcessesAreNotGrowth(t *testing.T) {
	// steady and freeing are readings taken while another process is running. Sizes are in MiB.
	steady := func(counter, explained int64) shmemReading {
		return shmemReading{counter: counter * size.MiB, explained: explained * size.MiB, awake: true}
	}
	freeing := func(counter int64) shmemReading {
		return shmemReading{counter: counter * size.MiB, awake: true, freeing: true}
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
