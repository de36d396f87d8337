package publish

import (
	"errors"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

func minute(n int) time.Time { return time.Unix(1_800_000_000, 0).Add(time.Duration(n) * time.Minute) }

// row returns a run that started a minute after its submission, and ran for ten.
func row(number, id string, submitted int) slurm.Row {
	return slurm.Row{Number: number, ID: id, UID: 1000, Submit: minute(submitted), Start: minute(submitted + 1), End: minute(submitted + 11)}
}

func TestNoteCoversTheRunBeforeARequeue(t *testing.T) {
	p := publisher{Options: Options{Store: &record.Store{Dir: t.TempDir() + "/records"}}}
	for restarts, mebibytes := range []int64{900, 100} {
		r := &report.Report{Complete: true}
		r.Bytes, r.SuggestedMem = new(mebibytes*size.MiB), new(report.Mebibytes(mebibytes+50))
		job := record.Job{Number: "7", ID: "7", Submitted: minute(restarts), Restarts: restarts}
		saved := record.Record{Version: record.Version, Job: job, Node: "n1", Start: job.Submitted, Updated: job.Submitted, Report: r}
		if err := p.Store.Save(&saved); err != nil {
			t.Fatal(err)
		}
	}
	runs, err := p.Store.Job("7")
	if err != nil {
		t.Fatal(err)
	}
	if got := p.note(runs[1], report.StateCompleted); got != "peak=100M suggested_mem=950M" {
		t.Errorf("got %q", got)
	}
}

func TestWritableRow(t *testing.T) {
	own := row("7", "7", 0)
	foreign, unended, resized := own, own, own
	foreign.UID++
	unended.End = time.Time{}
	resized.State, resized.End = "RESIZING", minute(5)
	for _, c := range []struct {
		name        string
		rows        []slurm.Row
		undescribed bool
		want        error
	}{
		{"the only run", []slurm.Row{row("70", "70", -9), own}, false, nil},
		{"the later run", []slurm.Row{row("7", "7", -20), own}, false, nil},
		{"the earlier run", []slurm.Row{own, row("7", "7", 20)}, false, errSuperseded},
		{"after a resize", []slurm.Row{resized, row("7", "7", 4)}, false, nil},
		{"another user's", []slurm.Row{foreign}, false, errNoRow},
		{"another submission", []slurm.Row{row("7", "7", 1)}, false, errNoRow},
		{"after an array with the number", []slurm.Row{row("8", "7_1", -99), own}, false, errAmbiguous},
		{"not ended", []slurm.Row{unended}, false, errNotEnded},
		{"found by its time", []slurm.Row{row("7", "7", -20), own}, true, nil},
		{"found by its time, and requeued", []slurm.Row{own, row("7", "7", 10)}, true, errSuperseded},
		{"seen in part", []slurm.Row{row("7", "7", -5)}, true, errPartial},
	} {
		run := &record.Summary{Job: record.Job{Number: "7", ID: "7", UID: 1000}, Start: own.Start, Updated: own.End.Add(time.Second)}
		if !c.undescribed {
			run.Job.Submitted = own.Submit
		}
		got, err := writableRow(c.rows, run)
		if !errors.Is(err, c.want) || err == nil && got != c.rows[len(c.rows)-1] {
			t.Errorf("%s: got %+v, %v", c.name, got, err)
		}
	}
}
