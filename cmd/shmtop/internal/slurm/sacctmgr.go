package slurm

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// ChangesPerCall is how many jobs one call of sacctmgr should be given. It commits each change by itself, which can take a
// third of a second.
const ChangesPerCall = 100

// Changed returns the rows that sacctmgr changes when it is given an id. It cannot be told which run to change. Of the
// rows that match the id, it takes the latest for each job number. A plain number also matches the members of an
// earlier array or heterogeneous job that had that number.
func Changed(rows []Row, id string) []Row {
	var changed []Row
	task, component := id+"_", id+"+"
	for _, row := range rows {
		if row.ID != id && row.Number != id && !strings.HasPrefix(row.ID, task) && !strings.HasPrefix(row.ID, component) {
			continue
		}
		at := slices.IndexFunc(changed, func(other Row) bool { return other.Number == row.Number })
		switch {
		case at < 0:
			changed = append(changed, row)
		case row.Submit.After(changed[at].Submit):
			changed[at] = row
		}
	}
	return changed
}

// Change is the new text of a job's field.
type Change struct{ ID, Text string }

// Write sets the field of some jobs, with one call of sacctmgr. The caller must be one of Slurm's administrators.
func (d Database) Write(ctx context.Context, changes []Change) error {
	cluster := ""
	if d.Cluster != "" {
		cluster = " cluster=" + d.Cluster
	}
	var script strings.Builder
	for _, change := range changes {
		if err := d.check(change.ID); err != nil {
			return err
		}
		if !plainText.MatchString(change.Text) {
			return fmt.Errorf("job %s: %w", change.ID, errNotPlain)
		}
		fmt.Fprintf(&script, "modify job where jobid=%s%s set %s=\"%s\"\n", change.ID, cluster, d.Field, change.Text)
	}
	// sacctmgr reads its input with readline, which would apply the caller's key bindings to it.
	_, err := call{env: []string{"INPUTRC=/dev/null"}, input: script.String(), timeout: databaseTimeout}.output(ctx, "sacctmgr", "--immediate")
	if err != nil {
		return firstComplaint("sacctmgr", err)
	}
	return nil
}

var (
	// plainText is printable ASCII without quotes and backslashes. sacctmgr ends a value at a quote or turns it into a
	// backtick, SQL reads a backslash, and readline takes the other bytes for keys.
	plainText = regexp.MustCompile(`^[ !#-&(-\[\]-~]*$`)
	// encodedText is Jobstats' summary, or JSON. The programs that read either fail if anything follows it.
	encodedText = regexp.MustCompile(`^\s*((?i:JS\d+:)|\{|\[\s*[\[{"])`)

	errEncoded  = errors.New("the field holds Jobstats' data or JSON, which nothing may follow")
	errNotPlain = errors.New("the field holds quotes, backslashes or other characters that sacctmgr would change")
	errCapitals = errors.New("the field holds capitals, which sacctmgr turns into lower case before Slurm 23.02")
)

// WithFigures returns the text of a field with shmtop's note at its end, in place of an earlier one. Text that already
// has this note is returned as it is. It fails if writing the result with sacctmgr would damage what others wrote.
func WithFigures(text, note string, keepsCase bool) (string, error) {
	if strings.Contains(strings.ToLower(text), strings.ToLower(bracketed(runTag, note))) {
		return text, nil
	}
	others := withoutNote(text, runTag)
	switch {
	case encodedText.MatchString(others):
		return "", errEncoded
	case !plainText.MatchString(others):
		return "", errNotPlain
	case !keepsCase && others != strings.ToLower(others):
		return "", errCapitals
	}
	return withNote(text, runTag, note)
}

// firstToKeepCase is the first release whose sacctmgr does not turn a comment into lower case.
const firstToKeepCase = "23.02"

var releaseNumber = regexp.MustCompile(`\b\d\d\.\d\d\b`)

// KeepsCase reports whether this host's sacctmgr writes capitals as they are.
func KeepsCase(ctx context.Context) (bool, error) {
	version, err := Output(ctx, "sacctmgr", "--version")
	return releaseNumber.FindString(version) >= firstToKeepCase, err
}
