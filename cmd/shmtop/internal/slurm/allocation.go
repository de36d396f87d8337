package slurm

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/hostlist"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Allocation is what Slurm has allocated to a job on one node.
type Allocation struct {
	// Bytes is 0 if the job has no allocation of memory, or if that is not known.
	Bytes int64
	// CPUs is what Slurm multiplies --mem-per-cpu by. It is 0 if it is not known.
	CPUs int
	// PerCPU says that the job asked with --mem-per-cpu, or took a default of the site's that is per CPU.
	PerCPU bool
}

var (
	recordStart = regexp.MustCompile(`(?m)^JobId=`)
	nodeShare   = regexp.MustCompile(`(?m)^ +Nodes=(\S+) CPU_IDs=(\S*) Mem=(\d+)`)
	// If Slurm does not schedule memory, it shows Mem=0 for each node, and only the job's request gives a figure.
	requestedMemory = regexp.MustCompile(`(?m)^ +MinCPUsNode=\d+ MinMemory(Node|CPU)=([\d.]+[MGTP]) `)
)

// maxCPUListLength is the length at which scontrol truncates a list of CPUs.
const maxCPUListLength = 127

// Allocations asks the controller for a job's allocation on each of its nodes. job is the job's own number. The other
// tasks of its array, and the other components of its heterogeneous job, are left out.
func Allocations(job string) (map[string]Allocation, error) {
	if _, err := strconv.ParseUint(job, 10, 32); err != nil {
		return nil, errors.New("its job number cannot be seen")
	}
	details, err := Output(context.Background(), "scontrol", "--details", "show", "job", job)
	if err != nil {
		return nil, err
	}
	if len(recordStart.FindAllString(details, 2)) > 1 {
		numbers, err := Output(context.Background(), "squeue", "--noheader", "--states=all", "--jobs", job, "--format=%A")
		if err != nil {
			return nil, err
		}
		details = ownRecord(details, job, len(strings.Fields(numbers)))
	}
	allocations := parseAllocations(details)
	if len(allocations) == 0 {
		return nil, errors.New("it has no nodes")
	}
	return allocations, nil
}

// ownRecord picks one job's record out of those of its array or heterogeneous job. If the number of records is not
// count, the owner may have forged a record's first line in a name or comment, so the whole text is returned.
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

// parseAllocations parses scontrol's details of a job, and takes the lowest figures that it finds for each node. A
// job's name and comment can contain forged lines, but cannot remove Slurm's own, so a forgery can only lower the
// owner's limit.
func parseAllocations(record string) map[string]Allocation {
	requested := map[string]int64{}
	for _, line := range requestedMemory.FindAllStringSubmatch(record, -1) {
		requested[line[1]] = lowest(requested[line[1]], bytesOf(line[2]))
	}
	perNode, perCPU := requested["Node"], requested["CPU"]

	allocations := map[string]Allocation{}
	for _, line := range nodeShare.FindAllStringSubmatch(record, -1) {
		bytes := bytesOf(line[3] + "M")
		cpus, whole := countCPUs(line[2])
		switch {
		case perCPU > 0 && bytes > 0: // the list also has the threads that --threads-per-core leaves idle
			cpus = int(bytes / perCPU)
		case perCPU > 0 && whole:
			bytes = perCPU * int64(cpus)
		}
		nodes, _ := Expand(line[1]) // Slurm's own list has no error
		for _, node := range nodes {
			earlier := allocations[node]
			allocations[node] = Allocation{
				Bytes:  lowest(earlier.Bytes, lowest(bytes, perNode)),
				CPUs:   lowest(earlier.CPUs, cpus),
				PerCPU: perCPU > 0 && perNode == 0,
			}
		}
	}
	return allocations
}

// countCPUs counts the CPUs in a list such as 0-2,5. If scontrol has truncated the list, the count is too low and whole
// is false.
func countCPUs(list string) (count int, whole bool) {
	whole = len(list) < maxCPUListLength
	if !whole {
		list = list[:max(0, strings.LastIndex(list, ","))]
	}
	cpus, _ := Expand("cpu[" + list + "]") // Slurm's own list has no error
	return len(cpus), whole
}

// lowest returns the lower of two figures, ignoring a figure that is unknown (0 or less).
func lowest[T int | int64](a, b T) T {
	if a > 0 && b > 0 {
		return min(a, b)
	}
	return max(a, b, 0)
}

// bytesOf parses a size, and returns 0 for text that is not one.
func bytesOf(text string) int64 {
	bytes, _ := size.Parse(text)
	return bytes
}

// AllocationsFromEnvironment returns the allocations of all components' nodes according to Slurm's environment
// variables. It is the fallback for a controller that does not answer: the variables do not follow a later change of
// the allocation, and a step may have no variable for memory.
func (p Place) AllocationsFromEnvironment() map[string]Allocation {
	allocations := map[string]Allocation{}
	for _, c := range p.Components {
		perNode := bytesOf(os.Getenv("SLURM_MEM_PER_NODE"+c.suffix) + "M")
		perCPU := bytesOf(os.Getenv("SLURM_MEM_PER_CPU"+c.suffix) + "M")
		// One of the two is inherited from the job that submitted this job, and nothing says which.
		if perNode > 0 && perCPU > 0 {
			perNode, perCPU = 0, 0
		}
		nodes, _ := Expand(c.Nodes)                                                        // a malformed list gives no nodes
		counts, _ := hostlist.ParseCounts(os.Getenv("SLURM_JOB_CPUS_PER_NODE" + c.suffix)) // a malformed list gives no counts
		if len(counts) != len(nodes) {
			counts = make([]int, len(nodes))
		}
		for i, node := range nodes {
			allocations[node] = Allocation{Bytes: perNode + perCPU*int64(counts[i]), CPUs: counts[i], PerCPU: perCPU > 0}
		}
	}
	return allocations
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
