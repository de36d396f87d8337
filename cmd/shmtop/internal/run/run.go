// Package run supervises a command, and reports its memory.
package run

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/guard"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurmjob"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/watch"
)

// The exit statuses that are not the command's own, as env(1) and time(1) have them.
const (
	StatusFailed        = 125
	statusCannotExecute = 126
	statusNotFound      = 127
)

// Options says how to measure, and where the report goes.
type Options struct {
	watch.Options
	// Summary gets a few lines for people.
	Summary io.Writer
	// ReportPattern, unless empty, names a file for the report as JSON, as [slurm.Place.FileName] expands it.
	ReportPattern string
	// SlurmComment publishes the report in the comment of the Slurm job.
	SlurmComment bool
}

// Run runs a command and returns the status to exit with, which is the command's own if it ran.
// It makes this process a subreaper and reaps all its children.
func Run(command []string, options Options) (int, error) {
	place := slurm.Here()
	if place.IsTask && place.Task > 0 { // the first task measures them all
		return startFailure(command[0], become(command))
	}
	footprint := watch.ShrinkFootprint()
	guard.OutliveReaders()
	out, err := newOutput(place, options)
	if err != nil {
		return StatusFailed, err
	}
	// Orphans then become our children, and stay in the tree that is measured.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return StatusFailed, fmt.Errorf("becoming a subreaper: %w", err)
	}
	watcher, err := watch.New(options.Options, out.say)
	if err != nil {
		return StatusFailed, err
	}
	child := newChild(command, footprint)
	var job *slurmjob.Job
	if place.Job != "" && place.Nodes != "" {
		job, err = slurmjob.Join(place, watcher, slurmjob.Options{
			Options: options.Options, ReportPattern: options.ReportPattern, Say: out.say, Stop: child.stop,
		})
		if err != nil {
			return StatusFailed, err
		}
	}
	ended, err := child.start()
	if err != nil {
		return startFailure(command[0], err)
	}
	soFar := watcher.SoFar
	if job != nil {
		ended = job.Follow(ended)
		soFar = func() *report.Report { return job.Combine(watcher.SoFar()) }
	}
	out.follow(soFar, child.cancelled)

	result := watcher.Watch(ended)
	if job != nil {
		job.Await(result)
		result = job.Combine(result)
	}
	return exitStatus(result, out.finish(result))
}

func exitStatus(r *report.Report, err error) (int, error) {
	switch {
	case r.StoppedAtLimit() && *r.ExitCode == 0: // it shut down in good order, but did not finish
		return report.StatusSignalBase + int(unix.SIGTERM), err
	case err != nil && *r.ExitCode == 0:
		return StatusFailed, err
	case err == nil && r.Signal == unix.SignalName(unix.SIGINT):
		dieOfInterrupt()
	}
	return *r.ExitCode, err
}

// dieOfInterrupt ends this process as the command ended. A shell leaves a loop or a script at Ctrl-C
// only if its child died of the signal; an exit status of 130 is not enough.
func dieOfInterrupt() {
	signal.Reset(unix.SIGINT)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGINT) // start has locked us to this thread
}

func startFailure(name string, err error) (int, error) {
	if errors.Is(err, exec.ErrNotFound) {
		return statusNotFound, fmt.Errorf("%s: command not found", name)
	}
	status := statusCannotExecute
	if errors.Is(err, fs.ErrNotExist) {
		status = statusNotFound
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = errno
	}
	return status, fmt.Errorf("cannot run %s: %w", name, err)
}
