package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/watch"
)

// refreshEvery is the greatest age of the summary of a job that is cancelled.
const refreshEvery = 500 * time.Millisecond

// output is where a run's report goes: the summary, the file and the job's comment.
type output struct {
	Options
	job, path string
	// stops end the saving of the report so far.
	stops []func()

	mutex sync.Mutex
	// printed is the report whose summary has been printed, if any.
	printed *report.Report
}

func newOutput(place slurm.Place, options Options) (*output, error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, fmt.Errorf("reading the host name: %w", err)
	}
	out := &output{Options: options, job: place.Job, path: place.FileName(options.ReportPattern, host)}
	if out.path != "" {
		if err := report.CheckWritable(out.path); err != nil {
			return nil, fmt.Errorf("cannot write the report: %w", err)
		}
	}
	return out, nil
}

func (out *output) say(text string) { fmt.Fprintln(out.Summary, "shmtop:", text) }

// follow saves the report while the command runs, so that even SIGKILL leaves the peak so far.
// Finish reports a failure to save, if it lasts.
func (out *output) follow(soFar func() *report.Report, cancelled <-chan struct{}) {
	if out.path != "" && report.IsFile(out.path) {
		save := func(_ context.Context, r *report.Report) { _ = r.Write(out.path) }
		out.stops = append(out.stops, report.Follow(soFar, report.FilePace, save))
	}
	if out.job == "" {
		return
	}
	if out.SlurmComment {
		save := func(ctx context.Context, r *report.Report) { _ = slurm.Annotate(ctx, out.job, r.Note()) }
		out.stops = append(out.stops, report.Follow(soFar, report.CommentPace, save))
	}
	go out.printWhenCancelled(soFar, cancelled)
}

// printWhenCancelled prints the summary so far when Slurm ends the job. Slurm sends TERM only to the script, and kills
// the rest of the job a few milliseconds after the script has ended. So the summary is kept ready for that moment.
func (out *output) printWhenCancelled(soFar func() *report.Report, cancelled <-chan struct{}) {
	var ready atomic.Pointer[summary]
	prepare := func() { ready.Store(summaryOf(soFar())) }
	printReady := func() {
		out.mutex.Lock()
		defer out.mutex.Unlock()
		if out.printed == nil {
			out.print(ready.Load())
		}
	}
	prepare()
	go func() {
		taskPID, _ := strconv.Atoi(os.Getenv("SLURM_TASK_PID")) // 0 is no ancestor
		if watch.AwaitAncestorExit(taskPID) {
			printReady()
		}
	}()
	for refresh := time.Tick(refreshEvery); ; {
		select {
		case <-refresh:
			prepare()
		case <-cancelled: // we are the script, and have until Slurm's KillWait
			prepare()
			printReady()
			return
		}
	}
}

// summary is a report with its text.
type summary struct {
	*report.Report
	text string
}

func summaryOf(r *report.Report) *summary { return &summary{r, r.Summary()} }

func (out *output) print(s *summary) {
	_, _ = io.WriteString(out.Summary, s.text)
	out.printed = s.Report
}

// finish gives out the last report.
func (out *output) finish(r *report.Report) (err error) {
	for _, stop := range out.stops {
		stop()
	}
	out.mutex.Lock()
	defer out.mutex.Unlock()
	if out.path != "" {
		if err = r.Write(out.path); err != nil {
			err = fmt.Errorf("cannot write the report: %w", err)
		}
	}
	if out.printed == nil || r.AddsTo(out.printed) {
		out.print(summaryOf(r))
	}
	if out.SlurmComment {
		out.publish(r)
	}
	return err
}

// publish only warns if it fails: a job that did its work has not failed for want of a comment.
func (out *output) publish(r *report.Report) {
	err := errors.New("this is no Slurm job")
	if out.job != "" {
		err = slurm.Annotate(context.Background(), out.job, r.Note())
	}
	if err != nil {
		out.say("the job's comment was not set: " + show.Text(err.Error()))
	}
}
