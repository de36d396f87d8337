package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/metrics"
)

func newServeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "serve",
		Short: "Export the jobs' memory to Prometheus",
		Long: `Export the jobs' memory to Prometheus, at /metrics.

A scrape takes a new sample unless the last is younger than --interval, or
sampling would cost over 2% of a core.`,
		Example: `  shmtop serve
  shmtop serve --listen :9758 --cgroup-only`,
		Args: cobra.NoArgs,
	}
	selected := addSelection(command)
	selected.addSampling(command)
	address := command.Flags().String("listen", metrics.DefaultAddress, "listen on `HOST:PORT`")
	command.RunE = func(command *cobra.Command, _ []string) error {
		s, err := selected.sampler(command)
		if err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		return metrics.Serve(ctx, *address, s, command.ErrOrStderr())
	}
	return command
}
