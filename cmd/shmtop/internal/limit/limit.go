// Package limit implements shmtop limit: it sets a cgroup's memory limit from what its job needs, unless that would
// harm the job. [Set] finds the cgroup (target.go), computes the limit, lists the files to write (plan.go), and writes
// them.
package limit

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/internal/cgroup/control"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Options says where the limit comes from. With neither Size nor ReportPath, the job is measured.
type Options struct {
	Size       *int64
	ReportPath string
	Margin     *Margin // nil for the default
	DryRun     bool
}

// minHeadroom is what a job needs, above the memory that it holds, to run its code and make system calls.
const minHeadroom = 4 * size.MiB

// Set limits the cgroup of the one job in scope, and prints what it did to out.
func Set(out io.Writer, collector *accounting.Collector, scope accounting.Scope, options Options) error {
	t, err := findTarget(collector, scope)
	if err != nil {
		return err
	}
	wanted, err := options.amount(t.job)
	if err != nil {
		return err
	}
	wanted.bytes = roundUp(wanted.bytes, int64(os.Getpagesize())) // the kernel would round down
	if least := roundUp(t.held()+minHeadroom, size.MiB); wanted.bytes < least {
		return fmt.Errorf("a limit of %s would kill or stall the job: %s holds %s that the kernel cannot drop; the least is %dM",
			size.Format(wanted.bytes), t.group.Path, size.Format(t.held()), least/size.MiB)
	}
	p, err := newPlan(t.group, wanted.bytes)
	if err != nil {
		return err
	}
	denied := p.checkPermission()
	if denied != nil && !options.DryRun {
		return denied
	}

	say := func(format string, values ...any) { fmt.Fprintln(out, show.Text(fmt.Sprintf(format, values...))) }
	say("Limit %s: %s.", size.Format(wanted.bytes), wanted.reason)
	verb := "Would set"
	for _, c := range p.changes {
		if !options.DryRun {
			if err := control.SetLimit(c.group, c.file, wanted.bytes); err != nil {
				return c.explain(err)
			}
			verb = "Set"
		}
		say("%s %s to %s (from %s)", verb, c.setting, size.Format(wanted.bytes), formatLimit(c.value))
	}
	notes := slices.Concat(wanted.notes, p.notes)
	if t.kind == accounting.SlurmJob {
		notes = append(notes, "Slurm's record of the job, and the memory that it holds free for it, stay as they were")
	} else if unit := path.Base(t.group.Path); path.Ext(unit) == ".service" || path.Ext(unit) == ".slice" {
		notes = append(notes, fmt.Sprintf("systemd may restore its own value; to keep this one: systemctl set-property %s MemoryMax=%d", unit, wanted.bytes))
	}
	if denied != nil {
		notes = append(notes, denied.Error())
	}
	for _, note := range notes {
		say("Note: %s.", note)
	}
	return nil
}

// amount is a limit, with an explanation of how it was computed.
type amount struct {
	bytes  int64
	reason string
	notes  []string
}

func (o Options) amount(job accounting.Job) (amount, error) {
	switch {
	case o.ReportPath != "":
		return fromReport(o.ReportPath, o.Margin)
	case o.Size == nil:
		return fromJob(job, o.Margin)
	case *o.Size > maxSize:
		return amount{}, fmt.Errorf("a limit can be at most %s", size.Format(maxSize))
	case o.Margin == nil:
		return amount{bytes: *o.Size, reason: "as given"}, nil
	}
	return o.Margin.addTo(*o.Size, "as given"), nil
}

func fromJob(job accounting.Job, margin *Margin) (amount, error) {
	const otherwise = "give a SIZE, or a report with --from"
	switch {
	case len(job.Missing) > 0:
		return amount{}, fmt.Errorf("the measurement is incomplete, since process %d could not be read (%s): run as root, or %s",
			job.Missing[0].PID, job.Missing[0].Reason, otherwise)
	case len(job.Processes) == 0 || job.Need == nil:
		return amount{}, errors.New("there is no process in the cgroup to measure: " + otherwise)
	}
	basis, what := *job.Need+job.Breakdown.CleanFiles, "needed now, with mapped files"
	// The charge also has kernel memory, and files in tmpfs that nobody holds open.
	if held := (target{job: job}).held(); held > basis {
		basis, what = held, "charged now, apart from cache"
	}
	return margin.addTo(basis, what), nil
}

func roundUp(bytes, step int64) int64 { return (bytes + step - 1) / step * step }
