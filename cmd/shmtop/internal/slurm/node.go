package slurm

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

// LocalNodes returns the names that this host may have in Slurm, most reliable first. daemons are the pids of the job's
// slurmstepd processes, which only root can inspect.
func LocalNodes(job string, daemons []int) []string {
	for _, pid := range daemons {
		if node := nodeOfSocket(job, pid); node != "" {
			return []string{node}
		}
	}
	aliases, _ := Output(context.Background(), "scontrol", "show", "aliases") // a dynamic node has none
	host, _ := os.Hostname()                                                  // an empty name matches no node
	short, _, _ := strings.Cut(host, ".")
	return append(strings.Fields(aliases), host, short)
}

// LocalNode returns the most likely of [LocalNodes]. Slurm names a node by its short host name unless it is told otherwise.
func LocalNode(job string, daemons []int) string {
	names := LocalNodes(job, daemons)
	if len(names) == 2 { // only the two host names
		return names[1]
	}
	return names[0]
}

// nodeOfSocket reads the node's name from the Unix socket on which a slurmstepd listens, which is named NODE_JOB.STEP.
// This works for dynamic nodes too, and the job's owner cannot change the name, unlike SLURMD_NODENAME.
func nodeOfSocket(job string, pid int) string {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return ""
	}
	descriptors, _ := proc.FileDescriptorTargets() // none if it has ended
	sockets, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/unix", pid))
	named := regexp.MustCompile(`(?m) (\d+) /(?:\S*/)?([^/\s]+)_` + regexp.QuoteMeta(job) + `\.[\d.]+$`)
	var nodes []string
	for _, match := range named.FindAllStringSubmatch(string(sockets), -1) {
		if slices.Contains(descriptors, "socket:["+match[1]+"]") {
			nodes = append(nodes, match[2])
		}
	}
	// Any user can forge a line of /proc/net/unix with a newline in a socket's name, so all matching lines must agree.
	nodes = slices.Compact(nodes)
	if len(nodes) != 1 {
		return ""
	}
	return nodes[0]
}
