// Package options checks what the user has asked for, and turns it into a job.
package options

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/controller"
	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/place"
	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/internal/ports"
)

const (
	maxGrace       = 24 * time.Hour
	minHostTimeout = 100 * time.Millisecond
)

// Options holds the values of the flags.
type Options struct {
	Job   controller.Job // the fields that flags set directly
	Place place.Request
	App   App // the values for the program that is being parsed

	Bind, MapBy, Interface, PortRange string
	Env                               []string // NAME or NAME=value, for all programs

	apps    []App
	earlier placement // what the flags of the programs in apps have set
}

var bindings = map[string]wire.Binding{"none": wire.BindNone, "core": wire.BindShare, "one-core": wire.BindOneCore}

// Resolve returns the job that runs the programs added by AddApp. The function given reports whether a flag was on the
// command line.
func (o Options) Resolve(given func(flag string) bool) (job controller.Job, err error) {
	if err := o.readTimeout(given); err != nil {
		return job, err
	}
	if err := o.check(given); err != nil {
		return job, err
	}
	job = o.Job
	job.Bind = bindings[strings.ToLower(o.Bind)]
	job.SSH = cmp.Or(job.SSH, controller.DefaultSSH)
	o.Place.LocalOnly = given("simulate-nodes")
	o.Place.OnlySSH = o.Place.OnlySSH || given("ssh")
	job.Plan, err = o.plan()
	if err != nil {
		return job, err
	}
	if size := job.Plan.Size(); given("simulate-nodes") && (job.SimulatedNodes < 1 || job.SimulatedNodes > size) {
		return job, fmt.Errorf("--simulate-nodes is %d, but must be from 1 to the number of ranks, %d", job.SimulatedNodes, size)
	}
	job.Apps, err = o.resolveApps(job.Plan)
	if err != nil {
		return job, err
	}
	job.Env, err = o.environment()
	return job, err
}

// resolveApps gives each program its ranks, directory and environment.
func (o Options) resolveApps(plan place.Plan) (apps []wire.App, err error) {
	first := 0
	for _, given := range o.apps {
		// Only a job's sole program can lack -n, and it then has all the ranks.
		app := wire.App{Command: given.Command, First: first, Count: cmp.Or(given.Ranks, plan.Size())}
		if given.Dir != "" || !plan.IsLocal() || len(o.apps) > 1 {
			app.Dir, err = filepath.Abs(given.Dir)
			if err != nil {
				return nil, fmt.Errorf("finding the working directory: %w", err)
			}
		}
		app.Env, err = settings(given.Env)
		if err != nil {
			return nil, err
		}
		apps = append(apps, app)
		first += app.Count
	}
	return apps, nil
}

// readTimeout uses MPIEXEC_TIMEOUT as the default of --timeout, as mpiexec and mpirun do.
func (o *Options) readTimeout(given func(flag string) bool) error {
	// In Hydra, -1 means no limit.
	timeout := strings.TrimSpace(os.Getenv("MPIEXEC_TIMEOUT"))
	if given("timeout") || timeout == "" || timeout == "-1" {
		return nil
	}
	if err := (*Duration)(&o.Job.Timeout).Set(timeout); err != nil {
		return fmt.Errorf("MPIEXEC_TIMEOUT is %q: %w", timeout, err)
	}
	return nil
}

func (o Options) check(given func(flag string) bool) error {
	for _, flag := range [][2]string{{"ssh", o.Job.SSH}, {"output-dir", o.Job.OutputDir}} {
		if given(flag[0]) && strings.TrimSpace(flag[1]) == "" {
			return fmt.Errorf("--%s is empty", flag[0])
		}
	}
	for _, pair := range [][2]string{{"simulate-nodes", "hosts"}, {"simulate-nodes", "hostfile"}, {"tag-output", "output-dir"}} {
		if given(pair[0]) && given(pair[1]) {
			return fmt.Errorf("give --%s or --%s, not both", pair[0], pair[1])
		}
	}
	binding, isBinding := bindings[strings.ToLower(o.Bind)]
	switch job, where := o.Job, o.Place; {
	case given("ranks-per-node") && (where.RanksPerNode < 1 || where.RanksPerNode > place.MaxRanks):
		return fmt.Errorf("--ranks-per-node is %d, but must be from 1 to %d", where.RanksPerNode, place.MaxRanks)
	case job.Grace < 0 || job.Grace > maxGrace:
		return fmt.Errorf("--grace is %v, but must be from 0 to %v", job.Grace, maxGrace)
	case job.Timeout < 0:
		return fmt.Errorf("--timeout is %v, but cannot be negative", job.Timeout)
	case job.JoinTimeout < 0:
		return fmt.Errorf("--join-timeout is %v, but cannot be negative", job.JoinTimeout)
	case job.ExitTimeout < 0 || job.ExitTimeout > maxGrace:
		return fmt.Errorf("--exit-timeout is %v, but must be from 0 to %v", job.ExitTimeout, maxGrace)
	case job.HostTimeout < minHostTimeout:
		return fmt.Errorf("--host-timeout is %v, but must be at least %v", job.HostTimeout, minHostTimeout)
	case !isBinding:
		return fmt.Errorf("--bind is %q, but must be none, core or one-core", o.Bind)
	case binding != wire.BindNone && o.MapBy != "" && o.MapBy != "slot" && o.MapBy != "node":
		return fmt.Errorf("--bind takes the cores in order, so leave out --map-by %s", o.MapBy)
	}
	return nil
}

// settings returns NAME=value for each entry. A bare NAME gets the value that it has in launch's environment.
func settings(given []string) (env []string, err error) {
	for _, setting := range given {
		name, value, isSet := strings.Cut(setting, "=")
		if !isSet {
			value, isSet = os.LookupEnv(name)
		}
		switch {
		case name == "":
			return nil, fmt.Errorf("--env %q names no variable", setting)
		case !isSet:
			return nil, fmt.Errorf("--env %q: no such variable is set; to set it, write NAME=VALUE", name)
		}
		env = append(env, name+"="+value)
	}
	return env, nil
}

// environment returns the settings that the flags make for all programs.
func (o Options) environment() ([]string, error) {
	env, err := settings(o.Env)
	if err != nil {
		return nil, err
	}
	if o.Interface != "" {
		env = append(env, jobenv.Interface+"="+o.Interface)
	}
	if o.PortRange != "" {
		span, err := ports.Parse(o.PortRange)
		if err != nil {
			return nil, fmt.Errorf("--port-range: %w", err)
		}
		env = append(env, jobenv.PortRange+"="+span.String())
	}
	return env, nil
}

// Duration is a flag's time.Duration, in which a bare number is seconds, as it is for mpiexec.
type Duration time.Duration

// Set reads the flag's text.
func (d *Duration) Set(text string) error {
	if strings.Trim(text, "0123456789.") == "" {
		text += "s"
	}
	parsed, err := time.ParseDuration(text)
	if err != nil {
		return errors.New("write a time such as 90, 90s, 15m or 1h30m")
	}
	*d = Duration(parsed)
	return nil
}

func (d *Duration) String() string { return time.Duration(*d).String() }

// Type names the value in the help.
func (*Duration) Type() string { return "TIME" }
