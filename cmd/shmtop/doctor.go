package main

import (
	"github.com/spf13/cobra"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/doctor"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
)

func newDoctorCommand() *cobra.Command {
	options := doctor.Options{Root: "/"}
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Say how this node counts shared memory, and which settings would fix it",
		Long: `Say whether Slurm counts shared memory once per process, once or not at all, both in
what it reports and in what it enforces, and name the settings that fix it. Also
check the kernel settings that matter to shared memory. Nothing is changed.

Slurm's settings come from scontrol show config or, failing that, from its files.`,
		Example: `  shmtop doctor
  shmtop doctor --slurm-conf draft/slurm.conf --slurm-version 24.11`,
		Args: cobra.NoArgs,
	}
	flags := command.Flags()
	flags.StringVar(&options.SlurmConf, "slurm-conf", "", "judge `FILE` and the cgroup.conf beside it, not the running Slurm")
	flags.StringVar(&options.SlurmVersion, "slurm-version", "", "judge as for Slurm `VERSION`, such as 23.11")
	asJSON := flags.Bool("json", false, "print the findings as JSON")
	command.RunE = func(command *cobra.Command, _ []string) error {
		diagnosis, err := doctor.Examine(command.Context(), options)
		if err != nil {
			return err
		}
		if *asJSON {
			return show.JSON(command.OutOrStdout(), diagnosis)
		}
		return diagnosis.Print(command.OutOrStdout(), terminalWidth())
	}
	return command
}
