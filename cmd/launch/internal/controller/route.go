package controller

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/agent"
	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/place"
	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/slurm"
)

// DefaultSSH is the default of --ssh. It never prompts, and gives up on a host that does not answer.
const DefaultSSH = "ssh -T -x -o BatchMode=yes -o ConnectTimeout=10"

// hostSpecific matches the settings that describe this machine or login, and would be wrong on another host.
var hostSpecific = regexp.MustCompile(`^(HOSTNAME=|HOST=|DISPLAY=|XAUTHORITY=|TMPDIR=|KRB5CCNAME=|DBUS_SESSION_BUS_ADDRESS=|` +
	`XDG_RUNTIME_DIR=|XDG_SESSION_|SSH_|SLURMD_NODENAME=)`)

// forwardedEnv returns the settings that the ranks need from launch's environment, and that the agent does not inherit
// over this route.
func forwardedEnv(route place.Route) []string {
	switch route {
	case place.SSH:
		return slices.DeleteFunc(os.Environ(), hostSpecific.MatchString)
	case place.Srun:
		return slurm.WithheldEnv()
	}
	return nil
}

// remoteCommand returns the ssh or srun command that starts an agent on another host, which must have launch at the
// same path. The command line says nothing about the job, since other users can read it.
func remoteCommand(node place.Node, ssh string) (*exec.Cmd, error) {
	path, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if node.Route == place.SSH {
		remote := "exec " + shellQuote(path) + " " + shellQuote(agent.ReaperArgument)
		return exec.Command("/bin/sh", "-c", "exec "+ssh+` "$@"`, "ssh", node.Host, remote), nil
	}
	return node.Component.Step(node.Host, []string{path, agent.ReaperArgument})
}

func shellQuote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
