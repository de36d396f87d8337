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

	"github.com/onecopy-hpc/onecopy/accounting"
)

// The exit statuses that are not the command's own, as env(1) and time(1) have them.
const (
	StatusFailed        = 125
	statusCannotExecute = 126
	statusNotFound      = 127
	statusSignalBase    = 128
)

// The pause between samples that cost little.
const (
	shortestPause = 2 * time.Millisecond
	longestPause  = 250 * time.Millisecond
)

// Options says where the result goes.
type Options struct {
	// Summary gets a few lines for people.
	Summary io.Writer
	// ReportPath, unless empty, is a file for the result as JSON. In it, %h stands for the host name.
	ReportPath string
}

// Run runs a command and returns the status to exit with, which is the command's own if it ran.
// It makes this process a subreaper and reaps all its children.
func Run(command []string, options Options) (int, error) {
	host, err := os.Hostname()
	if err != nil {
		return StatusFailed, fmt.Errorf("reading the host name: %w", err)
	}
	reportPath := strings.ReplaceAll(options.ReportPath, "%h", host)
	if reportPath != "" {
		if err := checkWritable(reportPath); err != nil {
			return StatusFailed, fmt.Errorf("cannot write the report: %w", err)
		}
	}
	// Orphans then become our children, and stay in the tree that is measured.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return StatusFailed, fmt.Errorf("becoming a subreaper: %w", err)
	}
	ended, err := start(command)
	if err != nil {
		return startFailure(command[0], err)
	}
	result := watch(ended)
	result.Host = host

	// A reader of the summary that has gone must not change the exit status.
	signal.Ignore(unix.SIGPIPE)
	if reportPath != "" {
		if err = writeReport(reportPath, result); err != nil {
			err = fmt.Errorf("cannot write the report: %w", err)
		}
	}
	_, _ = io.WriteString(options.Summary, result.summary())
	if err != nil && result.ExitCode == 0 {
		return StatusFailed, err
	}
	return result.ExitCode, err
}

// watch samples this process's descendants until the command ends.
func watch(ended <-chan ending) *Result {
	var (
		collector accounting.Collector
		seen      history
		rss       rssPoller
	)
	young, stop := context.WithTimeout(context.Background(), rssPollLife)
	defer stop()
	go rss.poll(young)

	scope := accounting.Descendants(os.Getpid()).Alone()
	began := time.Now()
	for {
		cpuBefore := cpuTime()
		if sample, err := collector.Collect(scope); err != nil {
			seen.failure = err
		} else {
			for _, job := range accounting.Derive(sample).Jobs {
				seen.add(job)
				rss.processes.Store(&job.Processes)
			}
		}
		select {
		case end := <-ended:
			seen.rssSum = max(seen.rssSum, rss.peak.Load())
			return seen.result(end, time.Since(began))
		case <-time.After(pause(time.Since(began), cpuTime()-cpuBefore)):
		}
	}
}

// pause returns how long to wait after a sample that cost some CPU time. A young job may be over in a moment,
// so it is sampled closely; from 25 s on, sampling takes at most 2% of a core.
func pause(age, cost time.Duration) time.Duration {
	byAge := min(max(age/200, shortestPause), longestPause)
	restPerWork := min(max(2*age.Seconds(), 2), 50)
	return max(byAge, time.Duration(restPerWork*float64(cost)))
}

func cpuTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now) // every kernel has this clock
	return time.Duration(now.Nano())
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
