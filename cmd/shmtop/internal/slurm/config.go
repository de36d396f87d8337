package slurm

import (
	"context"
	"errors"
	"regexp"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

// KillPolicy is the measure of memory by which a site kills jobs that exceed their allocation.
type KillPolicy int

// The policies that Slurm can enforce.
const (
	// KillsOnCharge covers the kernel's limit on the job's cgroup, any figure that is no higher than the charge, and no
	// limit at all.
	KillsOnCharge KillPolicy = iota
	// KillsOnRSS is OverMemoryKill with plain jobacct_gather/linux: the sum of the processes' RSS.
	KillsOnRSS
	// KillsOnPSS is the same with UsePss: the sum of their PSS.
	KillsOnPSS
)

// config is the output of scontrol show config.
type config string

func readConfig(ctx context.Context) (config, error) {
	text, err := Output(ctx, "scontrol", "show", "config")
	return config(text), err
}

// has reports whether a setting's value contains a word. Both arguments are regular expressions, and case is ignored,
// as Slurm ignores it.
func (c config) has(setting, word string) bool {
	return regexp.MustCompile(`(?mi)^(?:` + setting + `) *=.*\b` + word + `\b`).MatchString(string(c))
}

// KillsOn asks the controller which measure of memory the site enforces.
func KillsOn() (KillPolicy, error) {
	c, err := readConfig(context.Background())
	return c.killsOn(), err
}

// Site is what a job's record needs of the controller's configuration.
type Site struct {
	Cluster string
	// Private says that PrivateData hides each user's jobs from the others.
	Private bool
	KillsOn KillPolicy
}

var clusterName = regexp.MustCompile(`(?m)^ClusterName *= (\S+)`)

// ReadSite asks the controller for its configuration.
func ReadSite(ctx context.Context) (Site, error) {
	c, err := readConfig(ctx)
	return Site{Cluster: agreed(clusterName, string(c)), Private: c.has("PrivateData", "jobs"), KillsOn: c.killsOn()}, err
}

func (c config) killsOn() KillPolicy {
	const parameters = "JobAcctGatherParams"
	switch {
	case !c.has(parameters, "OverMemoryKill"), !c.has("JobAcctGatherType", "linux"), c.has(parameters, "NoShared?"):
		return KillsOnCharge
	case c.has(parameters, "UsePss"):
		return KillsOnPSS
	}
	return KillsOnRSS
}

// ErrNoCgroups says that Slurm does not put jobs in cgroups. Without them, shmtop cannot find a job's processes.
var ErrNoCgroups = errors.New("this Slurm keeps no job in a cgroup: set ProctrackType=proctrack/cgroup in slurm.conf")

// CheckTracking returns nil if Slurm puts jobs in cgroups. Otherwise it returns [ErrNoCgroups], or the error from
// asking the controller.
func CheckTracking() error {
	c, err := readConfig(context.Background())
	if err == nil && !c.usesCgroups() {
		return ErrNoCgroups
	}
	return err
}

func (c config) usesCgroups() bool {
	return c.has("ProctrackType|TaskPlugin|JobAcctGatherType", "cgroup")
}

// LacksMemoryCgroups reports whether the controller's settings leave jobs without a memory cgroup. It reports false if the
// controller does not answer.
func LacksMemoryCgroups(ctx context.Context, version cgroup.Version) bool {
	c, err := readConfig(ctx)
	return err == nil && c.lacksMemoryCgroups(version)
}

func (c config) lacksMemoryCgroups(version cgroup.Version) bool {
	if version == cgroup.V2 {
		return !c.usesCgroups()
	}
	// On v1 each controller has its own hierarchy, and Slurm uses that of memory only to measure or limit it.
	// The controller shows cgroup.conf only if it has a copy, so a setting that is absent may be on.
	mayLimit := c.has("TaskPlugin", "cgroup") && (!c.has("ConstrainRAMSpace", "no") || c.has("ConstrainSwapSpace", "yes"))
	return !mayLimit && !c.has("JobAcctGatherType", "cgroup")
}
