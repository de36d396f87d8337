package slurm

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"
)

// longestComment is the most bytes that Slurm takes.
const longestComment = 1024

// Each writer has one note in a job's comment, as "[TAG TEXT]", and leaves the other's alone.
const (
	runTag   = "shmtop"
	guardTag = "shmtop-guard"
)

// Annotate puts a note at the end of a running job's comment, in place of an earlier one. The job is given by its own
// number, and the rest of its array or heterogeneous job is left alone. It costs the controller up to two requests.
func Annotate(ctx context.Context, job, note string) error {
	found, err := findRecord(ctx, job)
	if err != nil {
		return err
	}
	comment, err := withNote(found.comment, runTag, note)
	if err != nil || comment == found.comment {
		return err
	}
	return found.update(ctx, "Comment="+comment)
}

// RecordStop writes why the guard stops a running job into its comment, beside the note of [Annotate]. Unless the site
// uses the job's AdminComment, the reason goes there too: the owner cannot change that, and sacct always keeps it.
// Only an administrator may call it.
func RecordStop(ctx context.Context, job, reason string) error {
	found, err := findRecord(ctx, job)
	if err != nil {
		return err
	}
	var settings []string
	note := bracketed(guardTag, reason)
	comment, noRoom := withNote(found.comment, guardTag, reason)
	if noRoom == nil && !strings.Contains(found.comment, note) {
		settings = append(settings, "Comment="+comment)
	}
	if found.adminComment != note && withoutNote(found.adminComment, guardTag) == "" {
		settings = append(settings, "AdminComment="+note)
	}
	if len(settings) == 0 {
		return noRoom
	}
	return cmp.Or(found.update(ctx, settings...), noRoom)
}

func (r record) update(ctx context.Context, settings ...string) error {
	_, err := Output(ctx, "scontrol", append([]string{"update", "JobId=" + r.id}, settings...)...)
	return err
}

func bracketed(tag, note string) string { return "[" + tag + " " + note + "]" }

func withoutNote(comment, tag string) string {
	return regexp.MustCompile(`^\[`+tag+` [^\[\]]*\] ?| ?\[`+tag+` [^\[\]]*\]`).ReplaceAllString(comment, "")
}

// withNote never cuts the user's own text.
func withNote(comment, tag, note string) (string, error) {
	comment = withoutNote(comment, tag)
	if comment != "" {
		comment += " "
	}
	comment += bracketed(tag, note)
	if len(comment) > longestComment {
		return "", fmt.Errorf("the job's own comment leaves no room within Slurm's %d bytes", longestComment)
	}
	return comment, nil
}
