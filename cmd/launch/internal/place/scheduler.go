package place

import (
	"fmt"
	"os"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/hostlist"
)

// hostVariable is a variable that lists hosts, or names a file that does.
type hostVariable struct {
	name string
	read func(value string) ([]hostlist.Host, error)
}

// hydraHostfile names the default host file of Hydra's mpiexec. As in Hydra, it takes precedence over an allocation.
var hydraHostfile = hostVariable{"HYDRA_HOST_FILE", hostlist.ReadFile}

// otherAllocations lists, in order of precedence, the variables of schedulers other than Slurm, and then those that
// name the default host file of Open MPI's mpirun.
var otherAllocations = []hostVariable{
	{"PBS_NODEFILE", hostlist.ReadFile},
	{"PE_HOSTFILE", hostlist.ReadFile}, // Grid Engine
	{"LSB_MCPU_HOSTS", parsePairs},     // LSF
	{"LSB_DJOB_HOSTFILE", hostlist.ReadFile},
	{"LSB_HOSTS", hostlist.Parse},
	{"LOADL_HOSTFILE", hostlist.ReadFile},
	{"COBALT_NODEFILE", hostlist.ReadFile},
	{"PRTE_MCA_prte_default_hostfile", hostlist.ReadFile},
	{"OMPI_MCA_orte_default_hostfile", hostlist.ReadFile},
}

// hostsFromEnv returns the hosts of the first variable that is set, if any is.
func hostsFromEnv(variables ...hostVariable) ([]hostlist.Host, error) {
	for _, variable := range variables {
		value := os.Getenv(variable.name)
		if value == "" {
			continue
		}
		hosts, err := variable.read(value)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", variable.name, err)
		}
		return hosts, nil
	}
	return nil, nil
}

// parsePairs reads LSF's list of hosts and slot counts, such as "a 4 b 2".
func parsePairs(list string) ([]hostlist.Host, error) {
	words := strings.Fields(list)
	if len(words)%2 != 0 {
		return nil, fmt.Errorf("%.60q is not pairs of a host and its slots", list)
	}
	var items []string
	for i := 0; i < len(words); i += 2 {
		items = append(items, words[i]+":"+words[i+1])
	}
	return hostlist.Parse(strings.Join(items, ","))
}
