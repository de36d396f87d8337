package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/model"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/passwd"
)

// selection holds the flags that say what to measure.
type selection struct {
	collector         accounting.Collector
	pid               int
	job, cgroup, user string
	cgroupsOnly       bool
	interval          seconds
}

func addSelection(command *cobra.Command) *selection {
	s := &selection{interval: seconds(time.Second)}
	flags := command.Flags()
	flags.IntVarP(&s.pid, "pid", "p", 0, "only process `PID` and its descendants, as one job")
	flags.StringVarP(&s.job, "job", "j", "", "only the job with this `ID`, from shmtop's table or from squeue")
	flags.StringVar(&s.cgroup, "cgroup", "", "only cgroup `PATH` and those below it, as one job")
	flags.StringVarP(&s.user, "user", "u", "", "only the jobs of `USER`, a name or a uid")
	flags.StringVar(&s.collector.ProcRoot, "proc", "/proc", "read the proc file system at `DIR`")
	flags.StringVar(&s.collector.CgroupRoot, "cgroup-root", "", "read cgroups at `DIR`, not /sys/fs/cgroup")
	command.MarkFlagsMutuallyExclusive("pid", "job", "cgroup")
	return s
}

// addSampling adds the flags of the commands that sample repeatedly.
func (s *selection) addSampling(command *cobra.Command) {
	command.Flags().VarP(&s.interval, "interval", "i", "`TIME` between samples, as 5 or 500ms")
	command.Flags().BoolVar(&s.cgroupsOnly, "cgroup-only", false, "read only the cgroups' figures, and no smaps")
}

// sampler checks the flags, and returns a sampler for what they select.
func (s *selection) sampler(command *cobra.Command) (*sampler.Sampler, error) {
	given, scope := command.Flags().Changed, accounting.Node()
	if given("proc") {
		if found, _ := fs.Glob(os.DirFS(s.collector.ProcRoot), "[1-9]*/stat"); len(found) == 0 {
			return nil, fmt.Errorf("--proc %s: there are no processes in it", s.collector.ProcRoot)
		}
	}
	switch {
	case given("pid"):
		scope = accounting.Tree(s.pid)
	case given("job") && s.job == "", given("cgroup") && s.cgroup == "":
		return nil, errors.New("the job or cgroup to show is empty")
	case given("job"):
		var err error
		scope, err = jobScope(s.job)
		if err != nil {
			return nil, err
		}
	case given("cgroup"):
		scope = accounting.InCgroup(s.cgroup)
	}
	if given("user") {
		uid, err := findUser(s.user, &s.collector)
		if err != nil {
			return nil, err
		}
		scope = scope.OfUser(uid)
	}
	if s.cgroupsOnly {
		scope = scope.CgroupsOnly()
	}
	return &sampler.Sampler{Collector: &s.collector, Scope: scope, Interval: time.Duration(s.interval)}, nil
}

// findUser returns the uid for a user name or a number. A number without an account, as in a container, is accepted only if
// that uid owns a job.
func findUser(name string, collector *accounting.Collector) (int, error) {
	uid, noAccount := passwd.UID(name)
	if noAccount == nil {
		return uid, nil
	}
	if uid, err := strconv.Atoi(name); err == nil && uid >= 0 {
		sample, err := collector.Collect(accounting.Node().OfUser(uid).CgroupsOnly())
		if err != nil || len(accounting.Derive(sample).Jobs) > 0 {
			return uid, err
		}
	}
	return 0, noAccount
}

// jobScope returns the scope for a job's ID as shmtop prints it, or as squeue prints it, such as 4_5 or slurm:4+1.
func jobScope(id string) (accounting.Scope, error) {
	bare := strings.TrimPrefix(strings.TrimSpace(id), string(accounting.SlurmJob)+":")
	if !slurm.IsCompoundID(bare) {
		return accounting.ByID(id), nil
	}
	number, err := slurm.JobNumber(bare)
	if err != nil {
		return accounting.Scope{}, fmt.Errorf("finding the number of job %s: %w", bare, err)
	}
	return accounting.ByID(number), nil
}

// printOnce makes a command take one reading of what its flags select, and print the reading with write.
func printOnce(command *cobra.Command, write func(io.Writer, sampler.Reading) error) {
	selected := addSelection(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		source, err := selected.sampler(command)
		if err != nil {
			return err
		}
		reading := source.Read()
		if reading.Err != nil {
			return reading.Err
		}
		return write(command.OutOrStdout(), reading)
	}
}

const day = 24 * time.Hour

// seconds is a positive duration whose unit may be left out, as with top and watch.
type seconds time.Duration

func (s *seconds) Type() string { return "duration" }

func (s *seconds) String() string {
	if duration := time.Duration(*s); duration == 0 || duration%day != 0 {
		return duration.String()
	}
	return fmt.Sprintf("%dd", time.Duration(*s)/day)
}

func (s *seconds) Set(text string) error {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	duration, err := time.ParseDuration(text)
	if long, notLong := model.ParseDuration(text); notLong == nil { // it knows days and weeks, but no fractions
		duration, err = time.Duration(long), nil
	}
	if err != nil || duration <= 0 {
		return errors.New("want a time above zero, such as 5, 500ms, 1m or 7d")
	}
	*s = seconds(duration)
	return nil
}

// period is a positive duration that needs its unit, because whoever writes 7 for it does not mean seconds.
type period struct{ seconds }

func (p *period) Set(text string) error {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		return errWantPeriod
	}
	if p.seconds.Set(text) != nil {
		return errWantPeriod
	}
	return nil
}

var errWantPeriod = errors.New("want a time with its unit, such as 36h or 7d")

// terminalWidth returns the width of the terminal on standard output, or 0 if that is not a terminal.
func terminalWidth() int {
	width, _, _ := term.GetSize(int(os.Stdout.Fd())) // 0 after an error
	return width
}
