package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
)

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
	// Slurm kills what is left of a job as soon as its script has died of TERM, so the summary cannot wait for the command.
	go func() {
		<-cancelled
		r := soFar()
		out.mutex.Lock()
		defer out.mutex.Unlock()
		if out.printed == nil {
			out.print(r)
			if out.path != "" && report.IsFile(out.path) {
				_ = r.Write(out.path)
			}
		}
	}()
}

func (out *output) print(r *report.Report) {
	_, _ = io.WriteString(out.Summary, r.Summary())
	out.printed = r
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
		out.print(r)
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
