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
	reaperArgument = "--as-keeper"
	agentArgument  = "--as-agent"
)

// Command returns the command that serves the wire protocol for this machine.
func Command() *exec.Cmd { return self(reaperArgument) }

// Installed returns the same command for another host, which must have launch at the same path.
func Installed() ([]string, error) {
	path, err := os.Executable()
	return []string{path, reaperArgument}, err
}

// RunIfAsked returns at once, unless this process was started as a reaper or an agent.
func RunIfAsked() {
	roles := map[string]struct {
		name string
		run  func() error
	}{reaperArgument: {"onecopy-reaper", keep}, agentArgument: {"onecopy-agent", serve}}
	if len(os.Args) != 2 {
		return
	}
	role, ok := roles[os.Args[1]]
	if !ok {
		return
	}
	_ = os.WriteFile("/proc/self/comm", []byte(role.name), 0) // only for the eyes of ps
	outliveSignals()
	err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	if err == nil {
		err = errors.Join(role.run(), killDescendants(func(int, unix.WaitStatus) {}))
		shm.RemoveStale() // the named segments of ranks that were killed
	}
	if err != nil {
		if !errors.Is(err, io.EOF) { // with the controller gone, nobody waits for a message
			fmt.Fprintf(os.Stderr, "launch: %s: %v\n", role.name, err)
		}
		os.Exit(1)
	}
	os.Exit(0)
}

// keep runs the agent, whose orphans become the reaper's children.
func keep() error {
	agent := self(agentArgument)
	agent.Stdin, agent.Stdout, agent.Stderr = os.Stdin, os.Stdout, os.Stderr
	agent.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := agent.Start(); err != nil {
		return err
	}
	_ = agent.Wait() // the controller tells a good end from a bad one by the Done frame
	return nil
}

func self(role string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", role) // works even if the file has been replaced
	cmd.Args[0] = "onecopy"
	return cmd
}

// outliveSignals keeps this process alive through signals meant for the job, which reach it as a member of the
// ranks' process group or of a Slurm step. They are caught and not ignored, for ranks would inherit the ignoring.
func outliveSignals() {
	unread := make(chan os.Signal, 1)
	for _, s := range []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGPIPE} {
		if !signal.Ignored(s) {
			signal.Notify(unread, s)
		}
	}
}
