// Package run implements shmtop run: it supervises a command, and reports the command's peak memory.
//
// [Run] creates a [watch.Watcher], starts the command (child.go), and lets the watcher measure until the command ends.
// In a Slurm job, package slurmjob adds the other nodes. The report goes to the summary, the file and the job's comment
// (output.go).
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

// The exit statuses that do not come from the command. They are those of env(1) and time(1).
const (
	StatusFailed        = 125
	statusCannotExecute = 126
	statusNotFound      = 127
)

// Options says how to measure, and where the report goes.
type Options struct {
	watch.Options
	// Summary receives the human-readable summary, and any notices.
	Summary io.Writer
	// ReportPattern, unless it is empty, names the file for the JSON report. [slurm.Place.FileName] expands its %
	// fields.
	ReportPattern string
	// SlurmComment publishes the report in the comment of the Slurm job.
	SlurmComment bool
}

// Run runs a command and returns the status to exit with, which is the command's own if it ran.
// It makes this process a subreaper and reaps all its children.
func Run(command []string, options Options) (int, error) {
	place := slurm.Here()
	if place.IsTask && place.Task > 0 { // task 0 of a Slurm step measures all the tasks
		return startFailure(command[0], execCommand(command))
	}
	footprint := watch.ShrinkFootprint()
	guard.SurviveSIGPIPE()
	out, err := newOutput(place, options)
	if err != nil {
		return StatusFailed, err
	}
	// Orphaned descendants then become our children, and so stay in the process tree that is measured.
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
		ended = job.Start(ended)
		soFar = func() *report.Report { return job.Combine(watcher.SoFar()) }
	}
	out.startSaving(soFar, child.cancelled.Done())

	result := watcher.Watch(ended)
	if job != nil {
		job.Await(result)
		result = job.Combine(result)
	}
	return exitStatus(result, out.finish(result))
}

// exitStatus returns shmtop's exit status, given the final report and any error in saving it.
func exitStatus(r *report.Report, err error) (int, error) {
	switch {
	case r.StoppedAtLimit() && *r.ExitCode == 0: // the command handled SIGTERM, but did not finish its work
		return report.StatusSignalBase + int(unix.SIGTERM), err
	case err != nil && *r.ExitCode == 0:
		return StatusFailed, err
	case err == nil && r.Signal == unix.SignalName(unix.SIGINT):
		raiseInterrupt()
	}
	return *r.ExitCode, err
}

// raiseInterrupt kills this process with SIGINT, as the command was killed. At Ctrl-C a shell leaves a loop or a script
// only if its child died of the signal. An exit status of 130 is not enough.
func raiseInterrupt() {
	signal.Reset(unix.SIGINT)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGINT) // child.start has locked this goroutine to its thread
}

// startFailure returns the exit status and the error for a command that could not be started.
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
