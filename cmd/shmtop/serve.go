package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/metrics"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/recorder"
)

const (
	defaultKeep = 90 * day
	// gcPercent trades a few MiB for half of the garbage collections, which are a large part of the recorder's CPU time.
	gcPercent = 200
)

func newServeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "serve",
		Short: "Export the jobs' memory to Prometheus, and record Slurm jobs",
		Long: `Export the jobs' memory to Prometheus, at /metrics.

A scrape takes a new sample unless the last is younger than --interval, or
sampling would cost over 2% of a core.

With --record, each Slurm job's peak on this node is saved while it runs, for
shmtop report.`,
		Example: `  shmtop serve
  shmtop serve --listen :9758 --cgroup-only
  shmtop serve --record /var/lib/shmtop --keep 90d`,
		Args: cobra.NoArgs,
	}
	selected := addSelection(command)
	selected.addSampling(command)
	address := command.Flags().String("listen", metrics.DefaultAddress, "listen on `HOST:PORT`")
	dir := command.Flags().String("record", "", "save a record of each Slurm job in `DIR`")
	keep := retention{period{seconds(defaultKeep)}}
	command.Flags().Var(&keep, "keep", "remove records after `AGE`, as 36h or 90d; 0 keeps them")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if given := command.Flags().Changed; given("keep") && !given("record") {
			return errors.New("--keep needs --record")
		}
		s, err := selected.sampler(command)
		if err != nil {
			return err
		}
		jobs, err := newRecorder(command, selected, *dir, time.Duration(keep.seconds))
		if err != nil {
			return err
		}
		debug.SetGCPercent(gcPercent)
		ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		return metrics.Serve(ctx, *address, s, jobs, command.ErrOrStderr())
	}
	return command
}

// newRecorder returns a recorder that saves in dir. If dir is empty, the recorder only serves the metrics, and is nil where it
// cannot see this host's Slurm jobs.
func newRecorder(command *cobra.Command, selected *selection, dir string, keep time.Duration) (*recorder.Recorder, error) {
	options := recorder.Options{
		Keep: keep, ProcRoot: selected.collector.ProcRoot, CgroupRoot: selected.collector.CgroupRoot,
		CgroupsOnly: selected.cgroupsOnly, Log: command.ErrOrStderr(),
	}
	if dir == "" {
		if command.Flags().Changed("proc") { // its jobs may be another cluster's
			return nil, nil
		}
		jobs, _ := recorder.New(options) // nil without a memory cgroup
		return jobs, nil
	}
	for _, flag := range []string{"pid", "job", "cgroup", "user"} {
		if command.Flags().Changed(flag) {
			return nil, fmt.Errorf("--record records every Slurm job, so it does not go with --%s", flag)
		}
	}
	options.Store = &record.Store{Dir: dir}
	return recorder.New(options)
}

// retention is how long records are kept, or 0 for ever.
type retention struct{ period }

func (r *retention) Set(text string) error {
	if text == "0" {
		r.seconds = 0
		return nil
	}
	return r.period.Set(text)
}
