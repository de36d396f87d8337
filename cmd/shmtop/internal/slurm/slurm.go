// Package slurm queries and updates Slurm jobs by running Slurm's commands, and finds out where in a job this process
// runs.
package slurm

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

// commandTimeout is how long one of Slurm's commands may take.
const commandTimeout = 20 * time.Second

// Command returns a Slurm command whose environment lacks the variables that Slurm would read as options. The command
// runs in its own process group, so that Ctrl-C does not reach it and cancelling ctx kills the whole group.
func Command(ctx context.Context, name string, arguments ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, name, arguments...)
	command.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		family, rest, _ := strings.Cut(variable, "_")
		findsController := strings.HasPrefix(rest, "CONF") || strings.HasPrefix(rest, "JWT=")
		return slices.Contains([]string{"SLURM", "SRUN", "SQUEUE", "SCONTROL", "SACCT"}, family) && !findsController
	})
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	return command
}

// statusMark separates a command's output from its exit status.
const statusMark = "\nexit status "

// Output runs a Slurm command and returns its standard output. If the command fails, the error holds its standard
// error. Output works even in a process that reaps all its children with wait4(-1).
func Output(ctx context.Context, name string, arguments ...string) (string, error) {
	return call{}.output(ctx, name, arguments...)
}

// call is what a command needs beyond its arguments.
type call struct {
	env     []string
	input   string
	timeout time.Duration // commandTimeout if it is zero
}

func (c call) output(ctx context.Context, name string, arguments ...string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.timeout, commandTimeout))
	defer cancel()
	// A shell prints the exit status, because Wait loses it when another goroutine reaps the child first.
	script := `"$@"; printf '` + statusMark + `%d' $?`
	command := Command(ctx, "/bin/sh", append([]string{"-c", script, "sh", path}, arguments...)...)
	command.Env = append(command.Env, c.env...)
	command.Stdin = strings.NewReader(c.input)
	var output, stderr strings.Builder
	command.Stdout, command.Stderr = &output, &stderr
	command.WaitDelay = time.Second // a wrapper's child may hold the pipes open
	err = command.Run()
	text, succeeded := strings.CutSuffix(output.String(), statusMark+"0")
	if succeeded {
		return text, nil
	}
	reason := fmt.Sprint(cmp.Or(ctx.Err(), err))
	if at := strings.LastIndex(text, statusMark); at >= 0 {
		reason = strings.TrimSpace(text[at:])
	}
	return "", fmt.Errorf("%s: %s", name, cmp.Or(strings.TrimSpace(stderr.String()), reason))
}

// Notify writes a message into a job's output. Only an administrator may do that.
func Notify(job, message string) error {
	_, err := Output(context.Background(), "scontrol", "notify", job, message)
	return err
}
