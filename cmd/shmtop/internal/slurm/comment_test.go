package slurm

import (
	"strings"
	"testing"
)

func TestNoteKeepsTheUsersComment(t *testing.T) {
	full := strings.Repeat("x", maxCommentBytes-len(" [shmtop new]"))
	for before, want := range map[string]string{
		"":                                "[shmtop new]",
		"[shmtop old]":                    "[shmtop new]",
		"[shmtop old] [shmtop-guard why]": "[shmtop-guard why] [shmtop new]",
		"a [b] [shmtop old] later":        "a [b] later [shmtop new]",
		full:                              full + " [shmtop new]",
		full + "x":                        "",
	} {
		if got, err := withNote(before, runTag, "new"); got != want || (err == nil) != (want != "") {
			t.Errorf("%q became %q (%v)", before, got, err)
		}
	}
}
