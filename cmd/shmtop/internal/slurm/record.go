package slurm

import (
	"context"
	"crypto/rand"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// record is what squeue lists of one job.
type record struct {
	number string
	// id is like 4_5 for a task of an array and 4+1 for a component. Unlike the number, it never stands for several jobs.
	id      string
	comment string
}

// findRecord returns the record with a number or an id. Squeue lists the rest of an array or heterogeneous job too.
func findRecord(ctx context.Context, job string) (record, error) {
	mark := rand.Text() // a comment can hold any text that its owner can guess
	text, err := Output(ctx, "squeue", "--noheader", "--states=all", "--jobs", job, "--format", mark+"%A %i %k")
	if err != nil {
		return record{}, err
	}
	for entry := range strings.SplitSeq(text, mark) {
		fields := strings.SplitN(strings.TrimSuffix(entry, "\n"), " ", 3)
		if len(fields) == 3 && slices.Contains(fields[:2], job) {
			if fields[2] == "(null)" {
				fields[2] = ""
			}
			return record{fields[0], fields[1], fields[2]}, nil
		}
	}
	return record{}, fmt.Errorf("squeue does not list job %s", job)
}

var compoundID = regexp.MustCompile(`^\d+[_+]\d+$`)

// IsCompoundID reports whether an id is that of an array's task, such as 4_5, or of a component, such as 4+1.
func IsCompoundID(id string) bool { return compoundID.MatchString(id) }

// JobNumber returns the number by which cgroups know a job, given the id that squeue prints.
// It asks the controller only about a compound id.
func JobNumber(id string) (string, error) {
	if isNumber(id) {
		return id, nil
	}
	if !IsCompoundID(id) {
		return "", fmt.Errorf("%q is not the id of a Slurm job, such as 4, 4_5 or 4+1", id)
	}
	found, err := findRecord(context.Background(), id)
	return found.number, err
}
