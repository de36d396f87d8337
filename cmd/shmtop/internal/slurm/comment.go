package slurm

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// longestComment is the most bytes that Slurm takes.
const longestComment = 1024

var ourNote = regexp.MustCompile(` ?\[shmtop [^\[\]]*\]`)

// Annotate puts a note at the end of a running job's comment, in place of an earlier one.
func Annotate(job, note string) error {
	// The job's number may also stand for a whole array or heterogeneous job, so each record is marked.
	const mark = "\x1e"
	records, err := Output(context.Background(), "squeue", "--noheader", "--jobs", job, "--format", mark+"%A %k")
	if err != nil {
		return err
	}
	_, comment, found := strings.Cut(records, mark+job+" ")
	if !found {
		return errors.New("squeue does not list the job")
	}
	comment, _, _ = strings.Cut(comment, mark)
	if comment = strings.TrimSuffix(comment, "\n"); comment == "(null)" {
		comment = ""
	}
	if comment, err = withNote(comment, note); err != nil {
		return err
	}
	_, err = Output(context.Background(), "scontrol", "update", "JobId="+exactly(job), "Comment="+comment)
	return err
}

// withNote never cuts the user's own text.
func withNote(comment, note string) (string, error) {
	if comment = ourNote.ReplaceAllString(comment, ""); comment != "" {
		comment += " "
	}
	if comment += "[shmtop " + note + "]"; len(comment) > longestComment {
		return "", fmt.Errorf("the job's own comment leaves no room within Slurm's %d bytes", longestComment)
	}
	return comment, nil
}
