package history

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
)

var (
	// listItem matches one item of a list. A comma between brackets belongs to the item.
	listItem = regexp.MustCompile(`(?:\[[^\]]*\]|[^,\s])+`)
	// typedID matches an id as shmtop, squeue, sacct or sbatch --parsable prints it. Its groups are the number, the task or component,
	// and a list of tasks. A step or a cluster may follow.
	typedID = regexp.MustCompile(`^(?:slurm:)?0*(\d+)(?:([_+])0*(\d+)|_\*|_\[([^\]%]+)(?:%\d+)?\])?(?:\.[\w+]+)?(?:;[\w.-]+)?$`)
	// taskItem matches 5, 1-9 or 1-9:2.
	taskItem = regexp.MustCompile(`^(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?$`)
)

// selector is a job, or some tasks of an array, that the user has named.
type selector struct {
	id string
	// tasks is empty if all are wanted.
	tasks []taskRange
	typed string
}

type taskRange struct{ first, last, step int }

// parseSelectors reads the ids on a command line. A step stands for its whole job, since records know no steps.
func parseSelectors(arguments []string) ([]selector, error) {
	var selectors []selector
	for _, argument := range arguments {
		items := listItem.FindAllString(argument, -1)
		if len(items) == 0 {
			return nil, record.CheckID(argument)
		}
		for _, item := range items {
			s, err := parseSelector(item)
			if err != nil {
				return nil, err
			}
			selectors = append(selectors, s)
		}
	}
	return selectors, nil
}

func parseSelector(text string) (selector, error) {
	match := typedID.FindStringSubmatch(text)
	if match == nil {
		return selector{}, record.CheckID(text)
	}
	s := selector{id: match[1] + match[2] + match[3], typed: text}
	for item := range strings.FieldsFuncSeq(match[4], func(r rune) bool { return r == ',' }) {
		numbers := taskItem.FindStringSubmatch(item)
		if numbers == nil {
			return s, fmt.Errorf("%q in %q is not a task, or a range of tasks such as 1-9", item, text)
		}
		s.tasks = append(s.tasks, taskRange{atoi(numbers[1], 0), atoi(numbers[2], atoi(numbers[1], 0)), atoi(numbers[3], 1)})
	}
	return s, record.CheckID(s.id)
}

func atoi(text string, otherwise int) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		return otherwise
	}
	return n
}

// excludes reports whether a run is not among the selector's tasks.
func (s selector) excludes(run *record.Summary) bool {
	task := atoi(strings.TrimPrefix(run.Job.ID, s.id+"_"), -1)
	inRange := func(r taskRange) bool { return r.first <= task && task <= r.last && (task-r.first)%r.step == 0 }
	listed := isTask(run.Job.ID) && slices.ContainsFunc(s.tasks, inRange)
	return len(s.tasks) > 0 && !listed
}

func isTask(id string) bool { return strings.Contains(id, "_") }
