package slurm

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// RowsPerCall is how many jobs one call of sacct or sacctmgr should be given.
	RowsPerCall = 1000
	// databaseTimeout is how long such a call may take.
	databaseTimeout = 5 * time.Minute
)

// Field is a field of free text that slurmdbd keeps for each job.
type Field string

// Fields lists the fields that sacctmgr can set. It can set Extra from Slurm 23.02 on.
var Fields = []Field{"AdminComment", "SystemComment", "Comment", "Extra"}

// ParseField returns the field with a name, in any case.
func ParseField(name string) (Field, error) {
	at := slices.IndexFunc(Fields, func(f Field) bool { return strings.EqualFold(string(f), name) })
	if at < 0 {
		return "", fmt.Errorf("%q is not one of %v", name, Fields)
	}
	return Fields[at], nil
}

// Row is slurmdbd's entry for one run of a job. A requeue, a resize and a reuse of the job's number each add one.
type Row struct {
	// Number is the job's own number. ID is the same, or 4_5 for a task of an array, or 4+1 for a component.
	Number, ID string
	UID        int
	// State is a word such as COMPLETED or OUT_OF_MEMORY.
	State string
	// Start and End are zero until the run has started, and ended.
	Submit, Start, End time.Time
	// Text is the content of the database's field.
	Text string
}

// Database reads and writes one field of one cluster's jobs in slurmdbd.
type Database struct {
	// Cluster is empty for the cluster of this host.
	Cluster string
	Field   Field
}

var (
	jobID       = regexp.MustCompile(`^\d+([_+]\d+)?$`)
	plainName = regexp.MustCompile(`^[\w.-]*$`)
)

// Rows returns the rows of all jobs that have ever had one of some ids, in the order of submission. It calls sacct once.
func (d Database) Rows(ctx context.Context, ids []string) ([]Row, error) {
	if err := d.check(ids...); err != nil {
		return nil, err
	}
	// Each column ends in a random delimiter, which the author of a comment cannot forge.
	mark := "-" + rand.Text()
	columns := []string{"JobIDRaw", "JobID", "UID", "State", "Submit", "Start", "End", string(d.Field)}
	arguments := []string{
		"--noheader", "--parsable", "--delimiter=" + mark, "--format=" + strings.Join(columns, ","),
		"--allusers", "--allocations", "--duplicates", "--jobs=" + strings.Join(ids, ","),
	}
	if d.Cluster == "" {
		arguments = append(arguments, "--local")
	} else {
		arguments = append(arguments, "--clusters="+d.Cluster)
	}
	text, err := call{env: []string{"SLURM_TIME_FORMAT=%s"}, timeout: databaseTimeout}.output(ctx, "sacct", arguments...)
	if err != nil {
		return nil, err
	}
	var rows []Row
	for f := range slices.Chunk(strings.Split(text, mark), len(columns)) {
		if len(f) < len(columns) {
			break
		}
		uid, err := strconv.Atoi(f[2])
		if err != nil {
			return nil, fmt.Errorf("sacct gave %q as the UID of job %s", f[2], f[1])
		}
		state, _, _ := strings.Cut(f[3], " ") // as in CANCELLED by 0
		rows = append(rows, Row{strings.TrimSpace(f[0]), f[1], uid, state, unixTime(f[4]), unixTime(f[5]), unixTime(f[6]), f[7]})
	}
	slices.SortStableFunc(rows, func(a, b Row) int { return a.Submit.Compare(b.Submit) })
	return rows, nil
}

// unixTime parses seconds since 1970. It returns the zero time for Unknown and None.
func unixTime(text string) time.Time {
	seconds, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return time.Time{}
	}
	return time.Unix(seconds, 0)
}

// check refuses ids, and a cluster's name, that Slurm could read as anything else.
func (d Database) check(ids ...string) error {
	if !plainName.MatchString(d.Cluster) {
		return fmt.Errorf("%q is not the name of a cluster", d.Cluster)
	}
	for _, id := range ids {
		if !jobID.MatchString(id) {
			return fmt.Errorf("%q is not the id of a job", id)
		}
	}
	return nil
}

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

// Write sets the field of some jobs, with one call of sacctmgr. The caller must be an operator or an administrator.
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
	return err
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
