package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/guard"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/metrics"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// statusStopped is guard's exit status after it has stopped its job.
const statusStopped = 3

func newGuardCommand() *cobra.Command {
	var limits enforcement
	var everyJob bool
	var site guard.Site
	var address string
	selected := &selection{interval: seconds(time.Second)}
	command := &cobra.Command{
		Use:   "guard {--pid PID | --job ID | --cgroup PATH} --limit SIZE | --slurm",
		Short: "Stop running jobs that need more memory than their limit",
		Long: `Stop running jobs that need more memory than their limit, counting what they share once.

A job is warned at its second reading in a row over the limit, and gets TERM at the
third and KILL after the grace period. With --slurm, every Slurm job on this node is
held to its allocation; run that as root.`,
		Example: `  shmtop guard --pid 4711 --limit 8G
  shmtop guard --slurm --dry-run
  shmtop guard --slurm --tolerance 10% --exempt-partition debug,gpu --listen 9759`,
		DisableFlagsInUseLine: true,
		Args:                  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			guard.SurviveSIGPIPE()
			g := guard.Guard{Policy: limits.policy(), Interval: time.Duration(selected.interval), Log: command.ErrOrStderr()}
			if everyJob {
				g.Site = site
				return guardSlurm(command, g, address)
			}
			for _, name := range []string{"exempt-partition", "tolerance", "listen"} {
				if command.Flags().Changed(name) {
					return fmt.Errorf("--%s needs --slurm", name)
				}
			}
			if !command.Flags().Changed("pid") && selected.job == "" && selected.cgroup == "" {
				return errors.New("say what to guard, with --pid, --job, --cgroup or --slurm")
			}
			source, err := selected.sampler(command)
			if err != nil {
				return err
			}
			if limits.limit == 0 {
				return errors.New("give the job a limit, as in --limit 8G")
			}
			stopped, err := g.One(source.Scope, int64(limits.limit))
			if stopped {
				return &exitError{statusStopped, err}
			}
			return err
		},
	}
	flags := command.Flags()
	flags.IntVarP(&selected.pid, "pid", "p", 0, "guard process `PID` and its descendants")
	flags.StringVarP(&selected.job, "job", "j", "", "guard the job with this `ID`, from shmtop's table or from squeue")
	flags.StringVar(&selected.cgroup, "cgroup", "", "guard cgroup `PATH` and those below it")
	flags.BoolVar(&everyJob, "slurm", false, "guard every Slurm job on this node, against its allocation")
	flags.StringSliceVar(&site.ExemptPartitions, "exempt-partition", nil, "with --slurm, never stop the jobs of the partitions `NAME,...`")
	flags.Var(&site.Tolerance, "tolerance", "with --slurm, let a job exceed its allocation by `AMOUNT`, as 10% or 512M")
	flags.StringVar(&address, "listen", "", "with --slurm, serve the count of stopped jobs to Prometheus on `HOST:PORT`")
	flags.VarP(&selected.interval, "interval", "i", "`TIME` between readings, as 5 or 500ms")
	limits.addTo(command)
	command.MarkFlagsMutuallyExclusive("pid", "job", "cgroup", "slurm")
	command.MarkFlagsMutuallyExclusive("limit", "slurm")
	return command
}

// guardSlurm guards every Slurm job on the node, and serves the count of stopped jobs if --listen was given.
func guardSlurm(command *cobra.Command, g guard.Guard, address string) error {
	if command.Flags().Changed("listen") {
		g.Stopped = guard.NewStoppedCounter(g.DryRun)
		url, err := metrics.Export(address, g.Stopped)
		if err != nil {
			return err
		}
		fmt.Fprintln(g.Log, "shmtop: serving", url)
	}
	return g.Slurm()
}

// enforcement holds the flags that run and guard share.
type enforcement struct {
	limit  needLimit
	grace  seconds
	dryRun bool
}

func (e *enforcement) addTo(command *cobra.Command) {
	e.grace = seconds(guard.DefaultGrace)
	command.Flags().Var(&e.limit, "limit", "stop the job if it needs more than `SIZE` on a node, such as 8G")
	command.Flags().Var(&e.grace, "grace", "`TIME` from TERM to KILL")
	command.Flags().BoolVar(&e.dryRun, "dry-run", false, "say what would be stopped, and send no signal")
}

func (e *enforcement) policy() guard.Policy {
	return guard.Policy{Grace: time.Duration(e.grace), DryRun: e.dryRun}
}

// needLimit is the value of --limit, in bytes. A value under 1 MiB is refused, because Slurm's users mean MiB by a bare
// number.
type needLimit int64

func (l *needLimit) Type() string { return "size" }

func (l *needLimit) String() string {
	if *l == 0 {
		return ""
	}
	return size.Format(*l)
}

func (l *needLimit) Set(text string) error {
	bytes, err := size.Parse(text)
	if err == nil && bytes < size.MiB {
		err = errors.New("want 1M or more, with a unit, such as 400M or 8G")
	}
	*l = needLimit(bytes)
	return err
}
