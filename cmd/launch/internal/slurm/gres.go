package slurm

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/hostlist"
)

// queryTimeout is how long scontrol may take.
const queryTimeout = 30 * time.Second

// gresOptions returns the srun options that give a step all of the component's generic resources (GRES) on a node.
// Without these options a step inherits the job's request, which gives the same result only if the job requested a
// number per node.
func (c *Component) gresOptions(node string) ([]string, error) {
	get := c.group.getenv
	request := cmp.Or(get("SLURM_GPUS"), get("SLURM_GPUS_PER_TASK"), get("SLURM_GPUS_PER_SOCKET"), get("SLURM_NTASKS_PER_GPU"))
	if request == "" && !strings.Contains(get("SLURM_TRES_PER_TASK"), "gres") {
		return nil, nil
	}
	gres, err := c.gres()
	if err != nil {
		return nil, fmt.Errorf("asking scontrol for the GPUs of job %s: %w", c.job, err)
	}
	list, found := gres[node]
	if !found {
		return nil, fmt.Errorf("scontrol does not list the node in job %s", c.job)
	}
	return []string{"--gres=" + cmp.Or(list, "none")}, nil
}

func (c *Component) queryGRES() (map[string]string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "scontrol", "--details", "show", "job", c.job)
	var stderr strings.Builder
	cmd.Env, cmd.Stderr = commandEnv(), &stderr
	cmd.WaitDelay = time.Second // a wrapper's child may hold the pipes open
	details, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s (%w)", strings.Join(strings.Fields(stderr.String()), " "), err)
	}
	return parseGRES(string(details), c.job)
}

var (
	nodesLine = regexp.MustCompile(`^\s+Nodes=(\S+) CPU_IDs=\S* Mem=\S* GRES=(\S*)`)
	// gresCount matches the count of a resource that has no device files, as in "bandwidth(CNT:100)".
	gresCount = regexp.MustCompile(`\(CNT:(\w+)\)`)
	// gresDevices matches the list of device indexes, as in "gpu:2(IDX:0,3)".
	gresDevices = regexp.MustCompile(`\([^)]*\)`)
)

// parseGRES reads the output of scontrol and returns the resources of each node of a job, in the form of --gres. It
// skips the job's other components and array tasks, which the output may also describe.
func parseGRES(details, job string) (map[string]string, error) {
	gres := map[string]string{}
	inJob := false
	for line := range strings.Lines(details) {
		if strings.HasPrefix(line, "JobId=") {
			inJob = strings.HasPrefix(line, "JobId="+job+" ")
		}
		match := nodesLine.FindStringSubmatch(line)
		if !inJob || match == nil {
			continue
		}
		hosts, err := hostlist.Parse(match[1])
		if err != nil {
			return nil, err
		}
		list := gresDevices.ReplaceAllString(gresCount.ReplaceAllString(match[2], ":$1"), "")
		for _, host := range hosts {
			gres[host.Name] = list
		}
	}
	return gres, nil
}
