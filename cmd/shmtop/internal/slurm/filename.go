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
	// maxPadding is the largest number of digits that Slurm pads a number to.
	maxPadding = 10
	// arrayTimeout is how long FileName waits for the controller.
	arrayTimeout = 5 * time.Second
)

var fileNameField = regexp.MustCompile(`%\d*.`)

// FileName expands a pattern as sbatch does for --output: %j is the job's number, %A and %a are its array and its index
// in the array, %x is its name, %u the user, %N the host's short name, and %% a percent sign. A width, as in %4a, pads
// a number with zeros. In addition, %h is the host as given. Unknown fields stay as written, and so do the fields of a
// job when there is no job.
//
// A step that [Component.OverlapCommand] starts has its own name and variables, so the process that starts it must
// expand the pattern.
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
			return padded(cmp.Or(p.array().job, p.Job), width)
		case 'a':
			return padded(cmp.Or(p.array().index, noArrayTask), width)
		case 'x':
			return pathElement(p.name)
		}
		return field
	})
}

// arrayTask is a job's place in an array. It is empty for any other job.
type arrayTask struct{ job, index string }

// arrayTaskOf reads a job's place in its array from Slurm's variables, and checks it with the controller. A job that an
// array task submitted inherits that task's variables, and would otherwise overwrite the task's report.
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
	return strings.Repeat("0", max(0, min(width, maxPadding)-len(digits))) + digits
}

// pathElement makes a name safe to use in a path, so that it cannot lead to another directory.
func pathElement(name string) string {
	if strings.Trim(name, ".") == "" {
		return "_" + name
	}
	return strings.ReplaceAll(name, "/", "_")
}
