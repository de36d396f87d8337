package front

import (
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/agent"
	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/place"
)

// DefaultSSH never asks a question, and gives up on a host that does not answer.
const DefaultSSH = "ssh -T -x -o BatchMode=yes -o ConnectTimeout=10"

// ofThisHost begins the settings that describe this machine or login, and would be wrong on another.
var ofThisHost = []string{
	"HOSTNAME=", "HOST=", "DISPLAY=", "XAUTHORITY=", "TMPDIR=", "KRB5CCNAME=", "DBUS_SESSION_BUS_ADDRESS=",
	"XDG_RUNTIME_DIR=", "XDG_SESSION_", "SSH_", "SLURMD_NODENAME=",
}

// srunOptions begins the settings that srun would take as options, which were meant for ranks and not for an agent.
var srunOptions = []string{
	"SLURM_CPUS_PER_", "SRUN_CPUS_PER_TASK=", "SLURM_TRES_PER_TASK=", "SLURM_GPUS_PER_TASK=", "SLURM_NTASKS_PER_",
	"SLURM_MEM_PER_", "SLURM_CPU_BIND", "SLURM_HINT=", "SLURM_DISTRIBUTION=", "SLURM_EXACT=", "SLURM_EXCLUSIVE=",
	"SLURM_LABELIO=", "SLURM_STDINMODE=", "SLURM_STDOUTMODE=", "SLURM_STDERRMODE=", "SLURM_HOSTFILE=",
}

// splitEnv returns this process's settings that begin with one of the prefixes, and the others.
func splitEnv(prefixes []string) (matching, others []string) {
	for _, setting := range os.Environ() {
		if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(setting, prefix) }) {
			matching = append(matching, setting)
		} else {
			others = append(others, setting)
		}
	}
	return matching, others
}

// carriedEnv returns the part of launch's environment that a route does not bring to the agent, and ranks should have.
func carriedEnv(route place.Route) (env []string) {
	switch route {
	case place.SSH:
		_, env = splitEnv(ofThisHost)
	case place.Srun:
		env, _ = splitEnv(srunOptions)
	case place.Local:
	}
	return env
}

// remoteCommand returns the command whose standard input and output are those of an agent on another host.
// It says nothing about the job, since other users can read it.
func remoteCommand(node place.Node, ssh string) (*exec.Cmd, error) {
	keeper, err := agent.Installed()
	if err != nil {
		return nil, err
	}
	if node.Route == place.SSH {
		return exec.Command("/bin/sh", "-c", "exec "+ssh+` "$@"`, "ssh", node.Host, "exec "+shellWords(keeper)), nil
	}
	cmd := exec.Command("srun", append([]string{
		"--nodelist=" + node.Host, "--nodes=1", "--ntasks=1",
		"--whole", "--overlap", "--mem=0", "--cpu-bind=none", // all that the job has on the node
		"--unbuffered", // or frames would wait for a newline
		"--mpi=none", "--export=ALL", "--quiet", "--job-name=launch",
	}, keeper...)...)
	_, cmd.Env = splitEnv(srunOptions)
	return cmd, nil
}

// shellWords quotes words for a shell.
func shellWords(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}
