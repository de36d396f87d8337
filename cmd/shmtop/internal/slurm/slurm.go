// Package slurm asks Slurm about jobs, and tells it about them, through its own commands.
package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"
)

// patience is how long one of Slurm's commands may take.
const patience = 20 * time.Second

// Command returns one of Slurm's commands, without the variables that it would take for options.
func Command(ctx context.Context, name string, arguments ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, name, arguments...)
	command.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		family, rest, _ := strings.Cut(variable, "_")
		findsController := strings.HasPrefix(rest, "CONF") || strings.HasPrefix(rest, "JWT=")
		return slices.Contains([]string{"SLURM", "SRUN", "SQUEUE", "SCONTROL"}, family) && !findsController
	})
	return command
}

// Output runs one of Slurm's commands. An error holds its complaint.
func Output(ctx context.Context, name string, arguments ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var complaint strings.Builder
	command := Command(ctx, name, arguments...)
	command.Stderr = &complaint
	command.WaitDelay = time.Second // a wrapper's child may hold the pipes open
	text, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %s", name, cmp.Or(strings.TrimSpace(complaint.String()), err.Error()))
	}
	return string(text), nil
}

var tracksByCgroup = regexp.MustCompile(`(?m)^(?:ProctrackType|TaskPlugin|JobAcctGatherType)\s*=.*cgroup`)

// CheckTracking fails unless Slurm keeps jobs in cgroups, which is how they are found.
func CheckTracking() error {
	config, err := Output(context.Background(), "scontrol", "show", "config")
	if err == nil && !tracksByCgroup.MatchString(config) {
		err = errors.New("this Slurm keeps no job in a cgroup: set ProctrackType=proctrack/cgroup in slurm.conf")
	}
	return err
}

// Notify puts a message into a job's output. Only an administrator may.
func Notify(job, message string) error {
	_, err := Output(context.Background(), "scontrol", "notify", job, message)
	return err
}
