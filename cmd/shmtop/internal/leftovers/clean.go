package leftovers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// recordTimeout is how long Clean waits for the recorder to save the last record of a job that has ended.
	recordTimeout = 30 * time.Second
	// firstRecordTimeout is how long an Epilog waits for a job's first record. A job that started no step never gets one.
	firstRecordTimeout = 5 * time.Second
	recordPause        = 250 * time.Millisecond
)

// Cleaner removes what ended jobs have left on this host.
type Cleaner struct {
	Store  *record.Store
	DryRun bool
	// Out gets a line for each leftover.
	Out io.Writer

	dir string // in place of /dev/shm, in tests
}

// Clean removes the leftovers of all runs of a job. A leftover that must stay is not an error.
func (c Cleaner) Clean(ctx context.Context, id string) error {
	if err := record.CheckID(id); err != nil {
		return err
	}
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	records, err := c.endedRecords(ctx, id, host)
	if err != nil {
		return err
	}
	owner := records[0].Job
	if caller := os.Geteuid(); caller != 0 && caller != owner.UID {
		return fmt.Errorf("job %s belongs to %s, and only its owner or root may clean it", id, cmp.Or(owner.User, strconv.Itoa(owner.UID)))
	}
	var here []record.Leftover
	var otherNodes []string
	for _, r := range records {
		if r.Report.Host == host {
			here = append(here, r.Leftovers...)
		} else if len(r.Leftovers) > 0 {
			otherNodes = append(otherNodes, r.Node)
		}
	}
	if len(here) == 0 {
		c.say("The record of job %s has no leftovers on %s.", id, host)
	}
	err = c.removeAll(here, owner.UID)
	if len(otherNodes) > 0 {
		slices.Sort(otherNodes)
		c.say("Job %s has leftovers on other nodes. Run this command on %s.", id, strings.Join(slices.Compact(otherNodes), ","))
	}
	return err
}

// say prints a line, in which file names and other users' text stay text.
func (c Cleaner) say(format string, arguments ...any) {
	fmt.Fprintln(c.Out, show.Text(fmt.Sprintf(format, arguments...)))
}

// removeAll goes on after a failure, and returns an error that counts the failures.
func (c Cleaner) removeAll(leftovers []record.Leftover, uid int) error {
	remover := remover{dir: cmp.Or(c.dir, sharedDir), uid: uid, dryRun: c.DryRun}
	failures := 0
	for _, left := range leftovers {
		name := left.Path
		if left.SysVID != nil {
			name = "System V segment " + strconv.Itoa(*left.SysVID)
		}
		name += " (" + size.Format(left.Bytes) + ")"
		err := remover.remove(left)
		_, isKept := errors.AsType[keptError](err)
		switch {
		case err == nil && c.DryRun:
			c.say("Would remove %s", name)
		case err == nil:
			c.say("Removed %s", name)
		case errors.Is(err, fs.ErrNotExist):
			c.say("Already gone: %s", name)
		case isKept:
			c.say("Kept %s: %v", name, err)
		default:
			c.say("Cannot remove %s: %v", name, err)
			failures++
		}
	}
	if failures > 0 {
		return fmt.Errorf("%d of %d leftovers cannot be removed", failures, len(leftovers))
	}
	return nil
}

// endedRecords returns the records of a job, or an error if the job still runs. The recorder sees a job's end a moment
// after Slurm does, so endedRecords waits for it.
func (c Cleaner) endedRecords(ctx context.Context, id, host string) ([]*record.Record, error) {
	stillRuns := fmt.Errorf("job %s still runs, so nothing was removed", id)
	inEpilog, hasEnded := slurm.InEpilogOf(id), true
	if !inEpilog { // an Epilog proves the end, and should not load the controller
		running, err := slurm.StillRuns(ctx, id)
		switch {
		case errors.Is(err, exec.ErrNotFound):
			hasEnded = false
		case err != nil:
			return nil, fmt.Errorf("cannot tell whether job %s still runs: %w", id, err)
		case running:
			return nil, stillRuns
		}
	}
	for began := time.Now(); ; time.Sleep(recordPause) {
		records, err := c.records(id, inEpilog)
		if !hasEnded && slices.ContainsFunc(records, func(r *record.Record) bool { return r.Running }) {
			return nil, stillRuns
		}
		isHere := func(r *record.Record) bool { return r.Report.Host == host }
		isUnfinished := slices.ContainsFunc(records, func(r *record.Record) bool { return isHere(r) && r.Running })
		isUnsaved := inEpilog && errors.Is(err, record.ErrNoRecord) && time.Since(began) < firstRecordTimeout
		switch {
		case !isUnfinished && !isUnsaved:
			return records, err
		case time.Since(began) > recordTimeout:
			return nil, fmt.Errorf("the end of job %s on %s has not been recorded: check that shmtop serve --record runs there", id, host)
		}
	}
}

// records returns the records of the last job with an id, those of its earlier runs included. The last task of an array
// has the array's number, so isOwnNumber says that id stands for that task alone.
func (c Cleaner) records(id string, isOwnNumber bool) ([]*record.Record, error) {
	recorded, err := c.Store.Job(id)
	if err != nil {
		return nil, err
	}
	var records []*record.Record
	for _, last := range record.Latest(recorded) {
		if isOwnNumber && last.Job.Number != id {
			continue
		}
		for _, run := range append(record.Earlier(recorded, last), last) {
			records = append(records, run.Records...)
		}
	}
	if len(records) == 0 {
		return nil, fmt.Errorf("%w of job %s in %s", record.ErrNoRecord, id, c.Store.Dir)
	}
	return records, nil
}
