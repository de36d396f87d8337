// Package run runs a command and measures its memory until it ends.
package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/guard"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
)

// The exit statuses that are not the command's own, as env(1) and time(1) have them.
const (
	StatusFailed        = 125
	statusCannotExecute = 126
	statusNotFound      = 127
	statusSignalBase    = 128
)

// Options says how to measure, and where the result goes.
type Options struct {
	// Summary gets a few lines for people.
	Summary io.Writer
	// ReportPath, unless empty, is a file for the result as JSON. In it, %h stands for the host name.
	ReportPath string
	// Interval is the time between samples. At zero it starts short and grows with the run.
	Interval time.Duration
	// Limit, unless 0, is the need on any one node over which the work is stopped, as Policy says.
	Limit  int64
	Policy guard.Policy
	// SlurmComment publishes the result in the comment of the Slurm job.
	SlurmComment bool
}

const hostMark = "%h"

func forHost(path, host string) string { return strings.ReplaceAll(path, hostMark, host) }

// Run runs a command and returns the status to exit with, which is the command's own if it ran.
// It makes this process a subreaper and reaps all its children.
func Run(command []string, options Options) (int, error) {
	place := slurm.Here()
	if place.IsTask && place.Task > 0 { // the first task measures them all
		return startFailure(command[0], become(command))
	}
	guard.OutliveReaders()
	host, err := os.Hostname()
	if err != nil {
		return StatusFailed, fmt.Errorf("reading the host name: %w", err)
	}
	reportPath := forHost(options.ReportPath, host)
	if reportPath != "" {
		if err := checkWritable(reportPath); err != nil {
			return StatusFailed, fmt.Errorf("cannot write the report: %w", err)
		}
	}
	// Orphans then become our children, and stay in the tree that is measured.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return StatusFailed, fmt.Errorf("becoming a subreaper: %w", err)
	}
	watcher := newWatcher(options.Interval)
	watcher.limit(options.Limit, options.Policy, func(text string) { fmt.Fprintln(options.Summary, "shmtop:", text) })
	var job *slurmJob
	if place.Job != "" && place.Nodes != "" {
		if job, err = joinJob(place, watcher, options); err != nil {
			return StatusFailed, err
		}
	}
	ended, err := start(command)
	if err != nil {
		return startFailure(command[0], err)
	}
	if job != nil {
		ended = job.follow(ended)
	}
	result := watcher.watch(ended)
	result.Host = host
	if job != nil {
		result = job.combine(result, watcher)
	}

	if reportPath != "" {
		if err = writeReport(reportPath, result); err != nil {
			err = fmt.Errorf("cannot write the report: %w", err)
		}
	}
	_, _ = io.WriteString(options.Summary, result.summary())
	if options.SlurmComment {
		publish(result, place.Job, options.Summary)
	}
	if result.stoppedAtLimit() && result.ExitCode == 0 { // it shut down in good order, but did not finish
		return statusSignalBase + int(unix.SIGTERM), err
	}
	if err == nil && result.Signal == unix.SignalName(unix.SIGINT) {
		dieOfInterrupt()
	}
	if err != nil && result.ExitCode == 0 {
		return StatusFailed, err
	}
	return result.ExitCode, err
}

// publish only warns if it fails: a job that did its work has not failed for want of a comment.
func publish(result *Result, job string, warnings io.Writer) {
	err := errors.New("this is no Slurm job")
	if job != "" {
		err = slurm.Annotate(context.Background(), job, result.note())
	}
	if err != nil {
		fmt.Fprintln(warnings, "shmtop: the job's comment was not set:", show.Text(err.Error()))
	}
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
