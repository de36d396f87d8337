package slurm

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/hostlist"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

var (
	recordStart = regexp.MustCompile(`(?m)^JobId=`)
	nodeMemory  = regexp.MustCompile(`(?m)^ +Nodes=(\S+) CPU_IDs=(\S*) Mem=(\d+)`)
	// Where Slurm does not schedule memory, a node's share is 0 and only the request is left.
	requestedMemory = regexp.MustCompile(`(?m)^ +MinCPUsNode=\d+ MinMemory(Node|CPU)=([\d.]+[MGTP]) `)
)

// cutCPUList is the length at which scontrol cuts a list of CPUs short. Counting that would give too low a limit.
const cutCPUList = 127

// Allocation asks the controller how many bytes a job has on a node. An empty node is this host.
func Allocation(job, node string) (int64, error) {
	if _, err := strconv.ParseUint(job, 10, 32); err != nil {
		return 0, errors.New("its job number cannot be seen")
	}
	if node == "" {
		aliases, err := Output(context.Background(), "scontrol", "show", "aliases")
		if err != nil {
			return 0, err
		}
		node, _, _ = strings.Cut(strings.TrimSpace(aliases), " ")
	}
	numbers, err := Output(context.Background(), "squeue", "--noheader", "--states=all", "--jobs", job, "--format=%A")
	if err != nil {
		return 0, err
	}
	details, err := Output(context.Background(), "scontrol", "--details", "show", "job", job)
	if err != nil {
		return 0, err
	}
	return leastMemory(ownRecord(details, job, len(strings.Fields(numbers))), node)
}

// ownRecord picks a job out of its array or heterogeneous job. If there are not as many records as
// there should be, some of their borders may be the owner's text, and none is trusted.
func ownRecord(details, job string, count int) string {
	if records := recordStart.Split(details, -1)[1:]; len(records) == count {
		for _, record := range records {
			if strings.HasPrefix(record, job+" ") {
				return record
			}
		}
	}
	return details
}

// leastMemory takes the lowest figure for a node. A job's name and comment can hold any lines,
// but cannot take Slurm's own away, so forging one can only lower the owner's limit.
func leastMemory(record, node string) (int64, error) {
	var figures []int64
	add := func(text string, times int) {
		if bytes, err := size.Parse(text); err == nil && bytes*int64(times) > 0 {
			figures = append(figures, bytes*int64(times))
		}
	}
	var cpuCounts []int // of the node, if it has no share of memory
	for _, line := range nodeMemory.FindAllStringSubmatch(record, -1) {
		if nodes, _ := Expand(line[1]); slices.Contains(nodes, node) { // Slurm's own list has no error
			add(line[3]+"M", 1)
			if cpus, _ := Expand("cpu[" + line[2] + "]"); len(cpus) > 0 && len(line[2]) < cutCPUList && line[3] == "0" {
				cpuCounts = append(cpuCounts, len(cpus))
			}
		}
	}
	for _, line := range requestedMemory.FindAllStringSubmatch(record, -1) {
		if line[1] == "Node" {
			add(line[2], 1)
		} else if len(cpuCounts) > 0 {
			add(line[2], slices.Min(cpuCounts))
		}
	}
	if len(figures) == 0 {
		return 0, errors.New("it has no allocation of memory on " + node)
	}
	return slices.Min(figures), nil
}

// Expand returns the names in a host list.
func Expand(list string) ([]string, error) {
	hosts, err := hostlist.Parse(list)
	names := make([]string, len(hosts))
	for i, host := range hosts {
		names[i] = host.Name
	}
	return names, err
}
