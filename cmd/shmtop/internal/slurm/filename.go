package slurm

import (
	"cmp"
	"context"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	// noArrayTask is what Slurm puts for %a in a job that is no task of an array.
	noArrayTask = "4294967294"
	// widestNumber is the most digits that Slurm pads a number to.
	widestNumber = 10
	// arrayTimeout is how long a file's name waits for the controller.
	arrayTimeout = 5 * time.Second
)

var fileNameField = regexp.MustCompile(`%\d*.`)

// FileName expands a pattern as sbatch does for --output: %j is the job's number, %A and %a its array and its index
// there, %x its name, %u the user, %N the host's short name, and %% a percent sign. A width, as in %4a, pads a number
// with zeros. Besides, %h is the host as given. Other letters stay as written, and so do a job's outside a job.
//
// The step of an [Component.OverlapCommand] has a name and variables of its own, so use the Place of its caller.
func (p Place) FileName(pattern, host string) string {
	return fileNameField.ReplaceAllStringFunc(pattern, func(field string) string {
		width, letter := number(field[1:len(field)-1]), field[len(field)-1]
		switch letter {
		case '%':
			return "%"
		case 'h':
			return host
		case 'N':
			short, _, _ := strings.Cut(host, ".")
			return short
		case 'u':
			return pathElement(cmp.Or(os.Getenv("SLURM_JOB_USER"), os.Getenv("USER"), strconv.Itoa(os.Getuid())))
		}
		if p.Job == "" {
			return field
		}
		switch letter {
		case 'j':
			return padded(p.Job, width)
		case 'A':
			return padded(cmp.Or(p.arrayTask().job, p.Job), width)
		case 'a':
			return padded(cmp.Or(p.arrayTask().index, noArrayTask), width)
		case 'x':
			return pathElement(p.name)
		}
		return field
	})
}

// arrayTask is a job's place in an array. It is empty for any other job.
type arrayTask struct{ job, index string }

func (p Place) arrayTask() arrayTask {
	if p.array == nil {
		return arrayTask{}
	}
	return p.array()
}

// arrayTaskOf checks Slurm's variables with the controller. A job that an array's task has submitted inherits them,
// and would overwrite that task's file.
func arrayTaskOf(job string) arrayTask {
	task := arrayTask{os.Getenv("SLURM_ARRAY_JOB_ID"), os.Getenv("SLURM_ARRAY_TASK_ID")}
	if task.job == "" || task.job == job {
		return task
	}
	ctx, cancel := context.WithTimeout(context.Background(), arrayTimeout)
	defer cancel()
	found, err := findRecord(ctx, job)
	if err == nil && !strings.Contains(found.id, "_") {
		return arrayTask{}
	}
	return task
}

func padded(digits string, width int) string {
	return strings.Repeat("0", max(0, min(width, widestNumber)-len(digits))) + digits
}

// pathElement changes a name so that it cannot lead to another directory.
func pathElement(name string) string {
	if strings.Trim(name, ".") == "" {
		return "_" + name
	}
	return strings.ReplaceAll(name, "/", "_")
}
