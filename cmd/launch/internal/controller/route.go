package controller

import (
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/agent"
	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/place"
	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/slurm"
)

// DefaultSSH never asks a question, and gives up on a host that does not answer.
const DefaultSSH = "ssh -T -x -o BatchMode=yes -o ConnectTimeout=10"

// ofThisHost begins the settings that describe this machine or login, and would be wrong on another.
var ofThisHost = []string{
	"HOSTNAME=", "HOST=", "DISPLAY=", "XAUTHORITY=", "TMPDIR=", "KRB5CCNAME=", "DBUS_SESSION_BUS_ADDRESS=",
	"XDG_RUNTIME_DIR=", "XDG_SESSION_", "SSH_", "SLURMD_NODENAME=",
}

func isOfThisHost(setting string) bool {
	return slices.ContainsFunc(ofThisHost, func(prefix string) bool { return strings.HasPrefix(setting, prefix) })
}

// carriedEnv returns the part of launch's environment that a route does not bring to the agent, and ranks should have.
func carriedEnv(route place.Route) (env []string) {
	switch route {
	case place.SSH:
		env = slices.DeleteFunc(os.Environ(), isOfThisHost)
	case place.Srun:
		env = slurm.WithheldEnv()
	case place.Local:
	}
	return env
}

// remoteCommand returns the command whose standard input and output are those of an agent on another host.
// It says nothing about the job, since other users can read it.
func remoteCommand(node place.Node, ssh string) (*exec.Cmd, error) {
	reaper, err := agent.Installed()
	if err != nil {
		return nil, err
	}
	if node.Route == place.SSH {
		return exec.Command("/bin/sh", "-c", "exec "+ssh+` "$@"`, "ssh", node.Host, "exec "+shellWords(reaper)), nil
	}
	return node.Component.Step(node.Host, reaper)
}

// shellWords quotes words for a shell.
func shellWords(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}
