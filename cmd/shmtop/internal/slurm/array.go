package slurm

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Memory is a job's request: --mem, or --mem-per-cpu. --mem=0 asks for all of a node's memory.
type Memory struct {
	Mebibytes int64
	PerCPU    bool
}

// String returns the request as an option of sbatch.
func (m Memory) String() string {
	if m.PerCPU {
		return fmt.Sprintf("--mem-per-cpu=%dM", m.Mebibytes)
	}
	return fmt.Sprintf("--mem=%dM", m.Mebibytes)
}

// Tasks is the controller's entry for one task of an array, or for all those that it has yet to look at.
type Tasks struct {
	Indexes []int
	UID     int
	// State is a word such as PENDING or OUT_OF_MEMORY.
	State  string
	Memory Memory
	// PerGPU says that the tasks asked with --mem-per-gpu, and not for Memory.
	PerGPU bool
	// Submit is when the array was submitted, or the task requeued.
	Submit time.Time
}

var (
	taskIndexes = regexp.MustCompile(`^\d+ ArrayJobId=(\d+) ArrayTaskId=([\d,:-]+)[% ]`)
	taskOwner   = regexp.MustCompile(`(?m)^ +UserId=\S*\((\d+)\) `)
	taskState   = regexp.MustCompile(`(?m)^ +JobState=(\w+) `)
	taskSubmit  = regexp.MustCompile(`(?m)^ +SubmitTime=(\d+) `)
	taskMemory  = regexp.MustCompile(`(?m)^ +MinCPUsNode=\d+ MinMemory(Node|CPU|TRES)=(\S+) `)
	taskPerGPU  = regexp.MustCompile(`(?m)^ +MemPerTres=`)
)

// ArrayTasks asks the controller for an array's tasks. It forgets a task some minutes after the task ends.
func ArrayTasks(ctx context.Context, array string) ([]Tasks, error) {
	if _, err := strconv.ParseUint(array, 10, 32); err != nil {
		return nil, fmt.Errorf("%q is not the number of an array, such as 81723", array)
	}
	// Only scontrol tells --mem from --mem-per-cpu. By default it truncates a list of tasks.
	text, err := call{env: []string{"SLURM_BITSTR_LEN=0", unixTimeFormat}}.output(ctx, "scontrol", "show", "job", array)
	if err != nil {
		return nil, fmt.Errorf("array %s: %w", array, err)
	}
	return parseTasks(text, array)
}

func parseTasks(text, array string) ([]Tasks, error) {
	var all []Tasks
	for _, entry := range recordStart.Split(text, -1)[1:] {
		head := taskIndexes.FindStringSubmatch(entry)
		if head == nil || head[1] != array {
			return nil, fmt.Errorf("job %s is not an array", array)
		}
		// A job's name or comment can hold what looks like one of Slurm's lines, which then appears twice.
		var found [][]string
		for _, line := range []*regexp.Regexp{taskOwner, taskState, taskSubmit, taskMemory} {
			matches := line.FindAllStringSubmatch(entry, -1)
			if len(matches) != 1 {
				return nil, fmt.Errorf("cannot read scontrol's listing of array %s: a name or comment may hold line breaks", array)
			}
			found = append(found, matches[0])
		}
		owner, state, submit, memory := found[0], found[1], found[2], found[3]
		tasks := Tasks{Indexes: expandIndexes(head[2]), State: state[1], PerGPU: taskPerGPU.MatchString(entry)}
		tasks.UID, _ = strconv.Atoi(owner[1]) // the pattern takes only digits
		tasks.Submit = unixTime(submit[1])
		tasks.Memory = Memory{bytesOf(memory[2]) / size.MiB, memory[1] == "CPU"}
		all = append(all, tasks)
	}
	return all, nil
}

// expandIndexes returns the numbers in one of Slurm's lists, such as 1,4-6 or 1-9:2.
func expandIndexes(list string) []int {
	var indexes []int
	for item := range strings.SplitSeq(list, ",") {
		first, last, step := 0, 0, 1
		_, _ = fmt.Sscanf(item, "%d-%d:%d", &first, &last, &step) // the last two are optional
		for index := first; index <= max(first, last); index += max(step, 1) {
			indexes = append(indexes, index)
		}
	}
	return indexes
}

// indexRanges returns numbers as a list such as 1,4-6.
func indexRanges(indexes []int) string {
	sorted := slices.Sorted(slices.Values(indexes))
	var items []string
	for len(sorted) > 0 {
		length := 1
		for length < len(sorted) && sorted[length] == sorted[0]+length {
			length++
		}
		item := strconv.Itoa(sorted[0])
		if length > 1 {
			item += "-" + strconv.Itoa(sorted[length-1])
		}
		items = append(items, item)
		sorted = sorted[length:]
	}
	return strings.Join(items, ",")
}

// SetMemory changes the request of an array's pending tasks, with one request to the controller. If one of them has
// started meanwhile, it changes the others and fails.
func SetMemory(ctx context.Context, array string, indexes []int, memory Memory) error {
	setting := "MinMemoryNode"
	if memory.PerCPU {
		setting = "MinMemoryCPU"
	}
	tasks := record{id: array + "_[" + indexRanges(indexes) + "]"}
	return tasks.update(ctx, fmt.Sprintf("%s=%d", setting, memory.Mebibytes))
}
