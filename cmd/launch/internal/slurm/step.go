package slurm

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
)

// hetGroupVariable tells an agent, and a launch that one of its ranks runs, which component it is in.
const hetGroupVariable = "ONECOPY_HET_GROUP"

var (
	// slurmSetting matches the settings that srun or scontrol may take as options. There are over a hundred, with more
	// in each release, and users set them for a step of ranks, not of agents. So launch withholds all of them from
	// srun, except those that keptForStep matches.
	slurmSetting = regexp.MustCompile(`^(SLURMD?|SRUN|SCONTROL)_`)
	// keptForStep matches the settings that locate slurmctld and the job, or that mean the same for an agent as for its
	// ranks.
	keptForStep = regexp.MustCompile(`^SLURM_(CONF|JWT=|SACK_|CLUSTERS=|CLUSTER_NAME=|WORKING_CLUSTER=|STEPMGR=|NODE_ALIASES=|JOB_?ID=|` +
		`SPANK_|NETWORK=|RESV_PORTS=|CPU_FREQ_REQ=|GPU_FREQ=|PROFILE=|ACCTG_FREQ=|TIMELIMIT=|OOM_KILL_STEP=|UMASK=|` +
		`(TASK_)?(PRO|EPI)LOG=)|^(SLURM|SRUN)_CONTAINER`)
	// taskSpecific matches the settings that describe the node, step or task in which launch runs, and would be wrong
	// elsewhere.
	taskSpecific = regexp.MustCompile(`^SLURMD_(NODENAME|TRES_)|^SLURM_(STEP_?ID=|STEP_(NODELIST|NUM_|TASKS_|LAUNCHER_|GPUS|RESV_)|` +
		`PROCID=|LOCALID=|NODEID=|GTIDS=|TASK_PID=|TOPOLOGY_|\w+_ON_NODE=|JOB_GPUS=|SRUN_COMM_|LAUNCH_NODE_|PTY_|` +
		`(CPU|MEM)_BIND_|MPI_TYPE=|PMI)`)
)

func isWithheld(setting string) bool {
	return slurmSetting.MatchString(setting) && !keptForStep.MatchString(setting)
}

// commandEnv returns the environment of srun and scontrol.
func commandEnv() []string { return slices.DeleteFunc(os.Environ(), isWithheld) }

// WithheldEnv returns the settings that are withheld from srun, but that the ranks should have.
func WithheldEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(setting string) bool { return !isWithheld(setting) || taskSpecific.MatchString(setting) })
}

// Step returns the srun command that runs a program once on a node, with all the resources that the component has
// there.
func (c *Component) Step(node string, program []string) (*exec.Cmd, error) {
	options := []string{
		"--nodelist=" + node, "--nodes=1", "--ntasks=1",
		"--whole", "--overlap", "--mem=0", "--cpu-bind=none",
		"--unbuffered", // or frames would wait for a newline
		"--mpi=none", "--export=ALL", "--quiet", "--job-name=launch",
	}
	if c.group != "" {
		options = append(options, "--jobid="+hetGroup("0").job(), "--het-group="+string(c.group))
	}
	gres, err := c.gresOptions(node)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command("srun", slices.Concat(options, gres, program)...)
	cmd.Env = append(commandEnv(), hetGroupVariable+"="+string(c.group))
	return cmd, nil
}
