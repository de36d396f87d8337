package slurm

import (
	"context"
	"fmt"
	"regexp"
)

// longestComment is the most bytes that Slurm takes.
const longestComment = 1024

var ourNote = regexp.MustCompile(` ?\[shmtop [^\[\]]*\]`)

// Annotate puts a note at the end of a running job's comment, in place of an earlier one. The job is given by its own
// number, and the rest of its array or heterogeneous job is left alone. It costs the controller up to two requests.
func Annotate(ctx context.Context, job, note string) error {
	found, err := findRecord(ctx, job)
	if err != nil {
		return err
	}
	comment, err := withNote(found.comment, note)
	if err != nil || comment == found.comment {
		return err
	}
	_, err = Output(ctx, "scontrol", "update", "JobId="+found.id, "Comment="+comment)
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
