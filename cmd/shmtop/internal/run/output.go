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

// summaryRefreshInterval is how old the summary of a cancelled job can be.
const summaryRefreshInterval = 500 * time.Millisecond

// output is where a run's report goes: the summary, the file and the job's comment.
type output struct {
	Options
	job, path string
	// stops are the functions that stop the periodic saving of the report.
	stops []func()

	// mutex guards printed, and keeps two summaries from being printed at once.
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

// startSaving saves the report periodically while the command runs, so that even SIGKILL leaves the peak so far. It
// ignores errors, because finish reports any failure that persists.
func (out *output) startSaving(soFar func() *report.Report, cancelled <-chan struct{}) {
	if out.path != "" && report.IsFile(out.path) {
		save := func(_ context.Context, r *report.Report) { _ = r.Write(out.path) }
		out.stops = append(out.stops, report.Autosave(soFar, report.FileRate, save))
	}
	if out.job == "" {
		return
	}
	if out.SlurmComment {
		save := func(ctx context.Context, r *report.Report) { _ = slurm.Annotate(ctx, out.job, r.Note()) }
		out.stops = append(out.stops, report.Autosave(soFar, report.CommentRate, save))
	}
	go out.printWhenCancelled(soFar, cancelled)
}

// printWhenCancelled prints the summary so far when Slurm ends the job. Slurm sends SIGTERM only to the batch script,
// and kills the rest of the job a few milliseconds after the script has ended. That is too short to build a summary, so
// one is kept ready.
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
		// 0, which is no ancestor, if the variable is not set
		taskPID, _ := strconv.Atoi(os.Getenv("SLURM_TASK_PID"))
		if watch.AwaitAncestorExit(taskPID) {
			printReady()
		}
	}()
	for refresh := time.Tick(summaryRefreshInterval); ; {
		select {
		case <-refresh:
			prepare()
		case <-cancelled: // this process is the batch script, so it has until Slurm's KillWait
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

// print writes a summary. The caller holds out.mutex.
func (out *output) print(s *summary) {
	_, _ = io.WriteString(out.Summary, s.text)
	out.printed = s.Report
}

// finish stops the periodic saving, and writes the final report to all its destinations.
func (out *output) finish(r *report.Report) (err error) {
	for _, stop := range out.stops {
		stop()
	}
	out.mutex.Lock()
	defer out.mutex.Unlock()
	if out.path != "" {
		if failure := r.Write(out.path); failure != nil {
			err = fmt.Errorf("cannot write the report: %w", failure)
		}
	}
	if out.printed == nil || r.AddsTo(out.printed) {
		out.print(summaryOf(r))
	}
	if out.SlurmComment {
		out.setJobComment(r)
	}
	return err
}

// setJobComment puts the report into the Slurm job's comment. It only warns if that fails, because a missing comment
// should not fail a job that did its work.
func (out *output) setJobComment(r *report.Report) {
	err := errors.New("this is no Slurm job")
	if out.job != "" {
		err = slurm.Annotate(context.Background(), out.job, r.Note())
	}
	if err != nil {
		out.say("the job's comment was not set: " + show.Text(err.Error()))
	}
}
