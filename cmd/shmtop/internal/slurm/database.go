package slurm

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// RowsPerCall is how many jobs one call of sacct should be given.
	RowsPerCall = 1000
	// databaseTimeout is how long a call of sacct or sacctmgr may take.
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
	// Field is empty for a caller that needs no row's text.
	Field Field
}

var (
	jobID     = regexp.MustCompile(`^\d+([_+]\d+)?$`)
	plainName = regexp.MustCompile(`^[\w.-]*$`)
)

// rowColumns are the columns of sacct that parseRow reads.
var rowColumns = []string{"JobIDRaw", "JobID", "UID", "State", "Submit", "Start", "End"}

// Rows returns the rows of all jobs that have ever had one of some ids, in the order of submission. It calls sacct once.
func (d Database) Rows(ctx context.Context, ids []string) ([]Row, error) {
	columns := rowColumns
	if d.Field != "" {
		columns = append(slices.Clone(columns), string(d.Field))
	}
	lines, err := d.query(ctx, ids, columns, "--allocations")
	if err != nil {
		return nil, err
	}
	rows := make([]Row, len(lines))
	for i, f := range lines {
		rows[i], err = parseRow(f)
		if err != nil {
			return nil, err
		}
		if d.Field != "" {
			rows[i].Text = f[len(rowColumns)]
		}
	}
	slices.SortStableFunc(rows, func(a, b Row) int { return a.Submit.Compare(b.Submit) })
	return rows, nil
}

// query calls sacct for all runs of the jobs with some ids, and returns the columns of each line.
func (d Database) query(ctx context.Context, ids, columns []string, flags ...string) ([][]string, error) {
	if err := d.check(ids...); err != nil {
		return nil, err
	}
	// Each column ends in a random delimiter, which the author of a comment cannot forge.
	mark := "-" + rand.Text()
	arguments := append([]string{
		"--noheader", "--parsable", "--delimiter=" + mark, "--format=" + strings.Join(columns, ","),
		"--allusers", "--duplicates", "--jobs=" + strings.Join(ids, ","),
	}, flags...)
	if d.Cluster == "" {
		arguments = append(arguments, "--local")
	} else {
		arguments = append(arguments, "--clusters="+d.Cluster)
	}
	text, err := call{env: []string{unixTimeFormat}, timeout: databaseTimeout}.output(ctx, "sacct", arguments...)
	if err != nil {
		return nil, firstComplaint("sacct", err)
	}
	var lines [][]string
	for f := range slices.Chunk(strings.Split(text, mark), len(columns)) {
		if len(f) == len(columns) { // the last chunk is only a line break
			f[0] = strings.TrimSpace(f[0])
			lines = append(lines, f)
		}
	}
	return lines, nil
}

// firstComplaint shortens a command's error to its first line, which has the cause. The others repeat it for each layer or job.
func firstComplaint(command string, err error) error {
	if errors.Is(err, exec.ErrNotFound) {
		return err
	}
	line, _, _ := strings.Cut(err.Error(), "\n")
	return fmt.Errorf("%s: %s", command, strings.NewReplacer(command+": ", "", "error: ", "").Replace(line))
}

// parseRow reads a line of sacct that begins with rowColumns.
func parseRow(f []string) (Row, error) {
	uid, err := strconv.Atoi(f[2])
	if err != nil {
		return Row{}, fmt.Errorf("sacct gave %q as the UID of job %s", f[2], f[1])
	}
	state, _, _ := strings.Cut(f[3], " ") // as in CANCELLED by 0
	return Row{Number: f[0], ID: f[1], UID: uid, State: state, Submit: unixTime(f[4]), Start: unixTime(f[5]), End: unixTime(f[6])}, nil
}

// unixTimeFormat makes a command print its times for unixTime. Local times are ambiguous when the clocks go back.
const unixTimeFormat = "SLURM_TIME_FORMAT=%s"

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
