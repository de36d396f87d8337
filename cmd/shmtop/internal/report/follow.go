package report

import (
	"context"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// The peak so far is compared with the one that was saved at intervals that grow from the one to the other.
	shortestLook, longestLook = 250 * time.Millisecond, time.Second
	// longestPause is the longest that a higher peak goes unsaved.
	longestPause = 5 * time.Minute
)

// Pace says how often a report is saved while the peak grows: after Shortest, or after the run's age over AgeParts
// if that is longer. A run of any length is then saved few times.
type Pace struct {
	Shortest time.Duration
	AgeParts int
}

// The paces for a file, and for Slurm's controller, which serves the whole cluster.
var (
	FilePace    = Pace{shortestLook, 100}
	CommentPace = Pace{2 * time.Second, 10}
)

// Follow saves the report so far whenever its peak has grown by a hundredth, at some pace.
// It returns a function that ends that, and waits for a save that is under way. Save's context ends then too.
func Follow(soFar func() *Report, pace Pace, save func(context.Context, *Report)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		began, saved := time.Now(), int64(0)
		for wait := pace.Shortest; ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(wait):
			}
			wait = min(max(time.Since(began)/50, shortestLook), longestLook)
			if r := soFar(); orZero(r.Bytes) > saved+max(saved/100, min(saved, size.MiB)) {
				save(ctx, r)
				saved = *r.Bytes
				wait = min(max(pace.Shortest, time.Since(began)/time.Duration(pace.AgeParts)), longestPause)
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
