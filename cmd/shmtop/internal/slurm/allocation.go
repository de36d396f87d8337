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

// Allocation is what a job has on one node.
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
	// Where Slurm does not schedule memory, a node's share is 0 and only the request is left.
	requestedMemory = regexp.MustCompile(`(?m)^ +MinCPUsNode=\d+ MinMemory(Node|CPU)=([\d.]+[MGTP]) `)
)

// cutCPUList is the length at which scontrol cuts a list of CPUs short.
const cutCPUList = 127

// Allocations asks the controller what a job has on each of its nodes. The job is given by its own number,
// and the other tasks of its array or components of its heterogeneous job are left out.
func Allocations(job string) (map[string]Allocation, error) {
	if !isNumber(job) {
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

func isNumber(job string) bool {
	_, err := strconv.ParseUint(job, 10, 32)
	return err == nil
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

// parseAllocations takes the lowest figures for each node. A job's name and comment can hold any lines,
// but cannot take Slurm's own away, so forging one can only lower the owner's limit.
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

// countCPUs counts a list such as 0-2,5. If scontrol has cut the list short, the count is too low and whole is false.
func countCPUs(list string) (count int, whole bool) {
	whole = len(list) < cutCPUList
	if !whole {
		list = list[:max(0, strings.LastIndex(list, ","))]
	}
	cpus, _ := Expand("cpu[" + list + "]") // Slurm's own list has no error
	return len(cpus), whole
}

// lowest returns the lower of two figures, where one that is not above 0 is unknown.
func lowest[T int | int64](a, b T) T {
	if a > 0 && b > 0 {
		return min(a, b)
	}
	return max(a, b, 0)
}

// bytesOf is 0 for text that is no size.
func bytesOf(text string) int64 {
	bytes, err := size.Parse(text)
	if err != nil {
		return 0
	}
	return bytes
}

// AllocationsFromEnvironment returns what Slurm's variables tell of the nodes of all components, for when the
// controller does not answer. They do not follow a later change, and a step may have none for memory.
func (p Place) AllocationsFromEnvironment() map[string]Allocation {
	allocations := map[string]Allocation{}
	for _, c := range p.Components {
		perNode := bytesOf(os.Getenv("SLURM_MEM_PER_NODE"+c.suffix) + "M")
		perCPU := bytesOf(os.Getenv("SLURM_MEM_PER_CPU"+c.suffix) + "M")
		if perNode > 0 && perCPU > 0 { // one is inherited from the job that submitted this one, and nothing says which
			perNode, perCPU = 0, 0
		}
		nodes, _ := Expand(c.Nodes)                                                        // a bad list holds no node
		counts, _ := hostlist.ParseCounts(os.Getenv("SLURM_JOB_CPUS_PER_NODE" + c.suffix)) // nor a bad count a CPU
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
