package slurm

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"
)

// maxCommentBytes is the length of the longest comment that Slurm accepts.
const maxCommentBytes = 1024

// shmtop run and shmtop guard each keep one note in a job's comment, in the form "[TAG TEXT]". Neither changes the
// other's note.
const (
	runTag   = "shmtop"
	guardTag = "shmtop-guard"
)

// Annotate puts shmtop run's note at the end of a running job's comment, and removes its earlier note. job is the job's
// own number, and the rest of its array or heterogeneous job is not changed. It makes at most two requests to the
// controller.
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

// RecordStop adds the guard's reason for stopping a running job to the job's comment. Unless the site keeps something
// else in AdminComment, the reason goes there too, because the owner cannot change that field and sacct always stores
// it. The caller must be an administrator.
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

// withNote returns a comment with the tag's note replaced. It fails rather than truncate the user's own text.
func withNote(comment, tag, note string) (string, error) {
	comment = withoutNote(comment, tag)
	if comment != "" {
		comment += " "
	}
	comment += bracketed(tag, note)
	if len(comment) > maxCommentBytes {
		return "", fmt.Errorf("the job's own comment leaves no room within Slurm's %d bytes", maxCommentBytes)
	}
	return comment, nil
}
