package slurm

import (
	"context"
	"errors"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"
)

// ErrNoDatabase says that this host has no sacct or no slurm.conf, or that the site keeps no accounting.
var ErrNoDatabase = errors.New("there is no accounting database")

// Usage is the memory that Slurm recorded for a run, in bytes. Both figures are 0 until a step has ended.
type Usage struct {
	// MaxRSS is the peak of the largest task of any step.
	MaxRSS int64
	// Total is the largest sum of a step's tasks, on all nodes.
	Total int64
}

var (
	memoryTRES = regexp.MustCompile(`(?:^|,)mem=([^,]+)`)
	noDatabase = regexp.MustCompile(`accounting storage is disabled|Could not establish a configuration source`)
)

// Usages is like [Database.Rows], and also returns what Slurm recorded for each row's steps.
func (d Database) Usages(ctx context.Context, ids []string) ([]Row, map[Row]Usage, error) {
	lines, err := d.query(ctx, ids, append(slices.Clone(rowColumns), "MaxRSS", "TRESUsageInTot"), "--noconvert")
	if errors.Is(err, exec.ErrNotFound) || err != nil && noDatabase.MatchString(err.Error()) {
		return nil, nil, ErrNoDatabase
	}
	var rows []Row
	usages := map[Row]Usage{}
	for _, f := range lines {
		if !strings.Contains(f[0], ".") { // a job, which its steps follow
			row, err := parseRow(f)
			if err != nil {
				return nil, nil, err
			}
			rows = append(rows, row)
		}
		if len(rows) == 0 {
			continue
		}
		job, figures := rows[len(rows)-1], f[len(rowColumns):]
		usage := usages[job]
		usage.MaxRSS = max(usage.MaxRSS, bytesOf(figures[0]))
		if total := memoryTRES.FindStringSubmatch(figures[1]); total != nil {
			usage.Total = max(usage.Total, bytesOf(total[1]))
		}
		usages[job] = usage
	}
	slices.SortStableFunc(rows, func(a, b Row) int { return a.Submit.Compare(b.Submit) })
	return rows, usages, err
}

// endStates are the states of a job that has ended.
var endStates = strings.Fields("BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT")

// ListedRows returns rows like those of [Database.Rows] from the controller, which forgets a job some minutes after it ends.
func ListedRows(ctx context.Context, ids []string) ([]Row, error) {
	if err := (Database{}).check(ids...); err != nil {
		return nil, err
	}
	// These are squeue's names for rowColumns. None has text that a user chooses.
	const format = "%A|%i|%U|%T|%V|%S|%e"
	text, err := call{env: []string{unixTimeFormat}}.output(ctx, "squeue", "--noheader", "--states=all", "--format="+format,
		"--jobs="+strings.Join(ids, ","))
	if err != nil {
		return nil, err
	}
	var rows []Row
	for _, line := range strings.Fields(text) {
		f := strings.Split(line, "|")
		if len(f) != len(rowColumns) {
			continue
		}
		row, err := parseRow(f)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(endStates, row.State) {
			row.End = time.Time{} // squeue gives the time limit's end
		}
		rows = append(rows, row)
	}
	return rows, nil
}
