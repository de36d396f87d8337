package slurm

import (
	"context"
	"errors"
	"regexp"
)

// Figure is a measure of memory by which a site ends jobs that outgrow their allocation.
type Figure int

// The figures that Slurm can enforce.
const (
	// KillsOnCharge is the kernel's limit on the job's cgroup, a figure that is no higher, or no limit at all.
	KillsOnCharge Figure = iota
	// KillsOnRSS is OverMemoryKill with plain jobacct_gather/linux: the sum of the processes' RSS.
	KillsOnRSS
	// KillsOnPSS is the same with UsePss: the sum of their PSS.
	KillsOnPSS
)

// config is the output of scontrol show config.
type config string

func readConfig() (config, error) {
	text, err := Output(context.Background(), "scontrol", "show", "config")
	return config(text), err
}

// has reports whether a setting mentions a word. Both are regular expressions, and Slurm ignores their case.
func (c config) has(setting, word string) bool {
	return regexp.MustCompile(`(?mi)^(?:` + setting + `) *=.*\b` + word + `\b`).MatchString(string(c))
}

// KillsOn asks the controller which figure the site holds jobs to.
func KillsOn() (Figure, error) {
	c, err := readConfig()
	return c.killsOn(), err
}

func (c config) killsOn() Figure {
	const parameters = "JobAcctGatherParams"
	switch {
	case !c.has(parameters, "OverMemoryKill"), !c.has("JobAcctGatherType", "linux"), c.has(parameters, "NoShared?"):
		return KillsOnCharge
	case c.has(parameters, "UsePss"):
		return KillsOnPSS
	}
	return KillsOnRSS
}

// ErrNoCgroups says that Slurm keeps jobs in no cgroups, which is how they are found.
var ErrNoCgroups = errors.New("this Slurm keeps no job in a cgroup: set ProctrackType=proctrack/cgroup in slurm.conf")

// CheckTracking returns [ErrNoCgroups], or why the controller could not be asked.
func CheckTracking() error {
	c, err := readConfig()
	if err == nil && !c.has("ProctrackType|TaskPlugin|JobAcctGatherType", "cgroup") {
		return ErrNoCgroups
	}
	return err
}
