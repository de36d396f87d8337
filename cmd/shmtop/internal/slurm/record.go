package slurm

import (
	"context"
	"crypto/rand"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// record is squeue's listing of one job.
type record struct {
	number string
	// id is 4_5 for a task of an array, or 4+1 for a component. Unlike the number, it never stands for several jobs.
	id string
	// The job's owner may write comment, and only an administrator adminComment.
	comment, adminComment string
}

// findRecord returns the record of the job with a given number or id. It skips the other jobs of the same array or
// heterogeneous job, which squeue lists too.
func findRecord(ctx context.Context, job string) (record, error) {
	// Each field is printed at its full width and ends in a random delimiter, which the author of a comment cannot
	// forge.
	mark := "-" + rand.Text()
	columns := []string{"JobID", "JobArrayID", "Comment", "admin_comment"}
	format := strings.Join(columns, ":0"+mark+",") + ":0" + mark
	text, err := Output(ctx, "squeue", "--noheader", "--states=all", "--jobs", job, "--Format", format)
	if err != nil {
		return record{}, err
	}
	for fields := range slices.Chunk(strings.Split(text, mark), len(columns)) {
		fields[0] = strings.TrimSpace(fields[0])
		if len(fields) == len(columns) && slices.Contains(fields[:2], job) {
			return record{fields[0], fields[1], unlessNull(fields[2]), unlessNull(fields[3])}, nil
		}
	}
	return record{}, fmt.Errorf("squeue does not list job %s", job)
}

func unlessNull(field string) string {
	if field == "(null)" {
		return ""
	}
	return field
}

var compoundID = regexp.MustCompile(`^\d+[_+]\d+$`)

// IsCompoundID reports whether an id is that of an array's task, such as 4_5, or of a component, such as 4+1.
func IsCompoundID(id string) bool { return compoundID.MatchString(id) }

// JobNumber asks the controller for the number by which cgroups know the job with a compound id.
func JobNumber(id string) (string, error) {
	found, err := findRecord(context.Background(), id)
	return found.number, err
}
