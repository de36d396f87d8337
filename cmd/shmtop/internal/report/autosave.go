package report

import (
	"context"
	"sync"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// The peak so far is compared with the saved one at an interval that grows from minCheckInterval to
	// maxCheckInterval.
	minCheckInterval, maxCheckInterval = 250 * time.Millisecond, time.Second
	// maxSaveInterval is the longest that a higher peak stays unsaved.
	maxSaveInterval = 5 * time.Minute
)

// SaveRate says how often a report is saved while the peak grows. The time between two saves is the longer of
// MinInterval and the run's age divided by AgeDivisor, so saves become rarer as a run goes on.
type SaveRate struct {
	MinInterval time.Duration
	AgeDivisor  int
}

// FileRate is for a report file. CommentRate is for the job's comment, and is slower because Slurm's controller serves
// the whole cluster.
var (
	FileRate    = SaveRate{minCheckInterval, 100}
	CommentRate = SaveRate{2 * time.Second, 10}
)

// Autosave calls save, in a new goroutine, whenever the peak so far has grown by 1% and the rate allows it. The
// returned function cancels save's context, and waits for the goroutine to end.
func Autosave(soFar func() *Report, rate SaveRate, save func(context.Context, *Report)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var saving sync.WaitGroup
	saving.Go(func() {
		began, saved := time.Now(), int64(0)
		for wait := rate.MinInterval; ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(wait):
			}
			wait = min(max(time.Since(began)/50, minCheckInterval), maxCheckInterval)
			if r := soFar(); orZero(r.Bytes) > saved+max(saved/100, min(saved, size.MiB)) {
				save(ctx, r)
				saved = *r.Bytes
				wait = min(max(rate.MinInterval, time.Since(began)/time.Duration(rate.AgeDivisor)), maxSaveInterval)
			}
		}
	})
	return func() {
		cancel()
		saving.Wait()
	}
}
