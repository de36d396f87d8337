package agent

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/shm"
)

// The arguments with which launch runs itself in another role.
const (
	// ReaperArgument starts a reaper and its agent. The controller also passes it to the launch on another host, which
	// may be an older release, so its spelling is part of the protocol. "Keeper" is that release's name for the reaper.
	ReaperArgument = "--as-keeper"
	agentArgument  = "--as-agent"
)

// ReaperCommand returns the command that starts a reaper and its agent on this machine.
// The command speaks the wire protocol on its standard input and output.
func ReaperCommand() *exec.Cmd { return selfCommand(ReaperArgument) }

// RunIfAsked runs the reaper or the agent and exits, if the process was started in that role. Otherwise it returns.
func RunIfAsked() {
	switch {
	case len(os.Args) != 2:
	case os.Args[1] == ReaperArgument:
		runRole("onecopy-reaper", runReaper)
	case os.Args[1] == agentArgument:
		runRole("onecopy-agent", runAgent)
	}
}

// runRole calls run as a subreaper, kills all remaining descendants, and exits.
func runRole(name string, run func() error) {
	_ = os.WriteFile("/proc/self/comm", []byte(name), 0) // the name is only for display, as in ps
	// Signals meant for the job also reach this process, as a member of the ranks' process group or of a Slurm step.
	// They are caught rather than ignored, because the ranks would inherit SIG_IGN.
	Catch(unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGPIPE)
	err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	if err == nil {
		err = errors.Join(run(), killDescendants(func(int, unix.WaitStatus) {}))
		shm.RemoveStale() // ranks that were killed could not remove their named segments
	}
	if err != nil {
		if !errors.Is(err, io.EOF) { // EOF means that the controller is gone, so nobody would read the message
			fmt.Fprintf(os.Stderr, "launch: %s: %v\n", name, err)
		}
		os.Exit(1)
	}
	os.Exit(0)
}

// runReaper runs the agent and waits for it. If the agent dies, its descendants become the reaper's children.
func runReaper() error {
	agent := selfCommand(agentArgument)
	agent.Stdin, agent.Stdout, agent.Stderr = os.Stdin, os.Stdout, os.Stderr
	agent.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := agent.Start(); err != nil {
		return err
	}
	_ = agent.Wait() // the controller detects a failure by the missing Done frame
	return nil
}

func selfCommand(role string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", role) // works even if the file has been replaced
	cmd.Args[0] = "onecopy"
	return cmd
}

// Catch catches signals and returns the channel on which they arrive. A signal that this process was started with
// ignored, as under nohup, stays ignored, so that the ranks inherit that.
func Catch(signals ...os.Signal) chan os.Signal {
	caught := make(chan os.Signal, 16)
	for _, s := range signals {
		if !signal.Ignored(s) {
			signal.Notify(caught, s)
		}
	}
	return caught
}
