//go:build system

// Package slurm runs the recipes of docs/slurm.md, and shmtop guard, under a real Slurm with two nodes.
//
// Two guests run side by side, with Slurm 22.05 and 24.11, and each check runs in one of them.
// With ONECOPY_TEST_SLURM=22.05 or 24.11, every check runs on that version.
// ONECOPY_TEST_CHECKS picks checks by a regular expression, since go test's -run does not reach into a guest.
package slurm

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

const (
	oldSlurm = "22.05" // the host's own, from Debian 12
	newSlurm = "24.11" // from tests/guest/fetch-slurm

	versionVariable = "ONECOPY_TEST_SLURM"
	checksVariable  = "ONECOPY_TEST_CHECKS"
)

// site holds the lines that a check needs in slurm.conf.
type site string

const (
	kernelLimits site = "" // as the guest starts
	killsOnRSS   site = noLimits + "JobAcctGatherParams=OverMemoryKill\n"
	noLimits     site = "JobAcctGatherType=jobacct_gather/linux\n"
)

// checks are in the order of their sites, since a change of site restarts Slurm.
var checks = []struct {
	name    string
	run     func(*testing.T)
	site    site
	version string // where it runs by default
}{
	{"measure and resubmit", testMeasureAndResubmit, kernelLimits, newSlurm},
	{"launch", testLaunch, kernelLimits, oldSlurm},
	{"launch with GPUs for the job", testLaunchWithGPUsForTheJob, kernelLimits, oldSlurm},
	{"launch with GPUs for each task", testLaunchWithGPUsForEachTask, kernelLimits, newSlurm},
	{"launch in a heterogeneous job", testLaunchInHeterogeneousJob, kernelLimits, oldSlurm},
	{"inside srun", testInsideSrun, kernelLimits, oldSlurm},
	{"unseen node", testUnseenNode, kernelLimits, oldSlurm},
	{"limit", testLimit, kernelLimits, oldSlurm},
	{"doctor and shmtop limit", testDoctorAndLimit, kernelLimits, newSlurm},
	{"whole job", testWholeJob, kernelLimits, oldSlurm},
	{"report and mail", testReportAndMail, kernelLimits, oldSlurm},
	{"scancel on one node", testEndedEarly(1, false), kernelLimits, oldSlurm},
	{"scancel on two nodes", testEndedEarly(2, false), kernelLimits, newSlurm},
	{"SIGKILL on one node", testEndedEarly(1, true), kernelLimits, newSlurm},
	{"SIGKILL on two nodes", testEndedEarly(2, true), kernelLimits, oldSlurm},
	{"out of memory", testOutOfMemory, kernelLimits, newSlurm},
	{"heterogeneous job", testHeterogeneousJob, kernelLimits, newSlurm},
	{"submitted from a step", testSubmittedFromAStep, kernelLimits, oldSlurm},
	{"publish", testPublish, kernelLimits, newSlurm},
	{"rightsize", testRightsize, kernelLimits, oldSlurm},
	{"OverMemoryKill", testOverMemoryKill, killsOnRSS, oldSlurm},
	{"clean", testClean, withEpilog, oldSlurm},
	{"guard", testGuard, noLimits, newSlurm},
	{"guard and tmpfs", testGuardAndTmpfs, noLimits, newSlurm},
	{"guard with site settings", testGuardWithSiteSettings, noLimits, newSlurm},
	{"guard records its reason", testGuardRecordsItsReason, noLimits, newSlurm},
	{"guard without controller", testGuardWithoutController, noLimits, newSlurm},
	{"guard on dynamic node", testGuardOnDynamicNode, noLimits, newSlurm},
}

func TestUnderSlurm(t *testing.T) {
	fromHost("repository", func() string { return harness.Root(t) })
	only := fromHost("version", func() string { return os.Getenv(versionVariable) })
	picked := regexp.MustCompile(fromHost("checks", func() string { return os.Getenv(checksVariable) }))
	versions := []string{oldSlurm, newSlurm}
	switch only {
	case "":
	case oldSlurm, newSlurm:
		versions = []string{only}
	default:
		t.Fatalf("%s is %q, want %s or %s", versionVariable, only, oldSlurm, newSlurm)
	}
	var fetched string
	if only != oldSlurm {
		fetched = fromHost("slurm", func() string {
			return strings.TrimSpace(harness.Succeed(t, []string{inRepository("tests/guest/fetch-slurm")}).Stdout)
		})
	}
	for _, version := range versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			commands := []string{"cmd/launch", "cmd/shmtop", "examples/table"}
			if !guest.Enter(t, guest.Options{Commands: commands, Slurm: version == oldSlurm, Slurmdbd: true}) {
				return
			}
			if version == newSlurm {
				harness.Succeed(t, []string{"sh", "-c", `bash /run/guest/slurm-start "$0" >/run/started 2>&1 || ! cat /run/started`, fetched})
			}
			runChecks(t, version, only != "", picked)
		})
	}
}

func runChecks(t *testing.T, version string, all bool, picked *regexp.Regexp) {
	harness.Check(t, os.Setenv("PATH", filepath.Dir(harness.Binary(t, "cmd/shmtop"))+":"+os.Getenv("PATH")))
	harness.WantText(t, shell(t, "sinfo --version").Stdout, version)
	write(t, "data.bin", "")
	harness.Check(t, os.Truncate(home+"/data.bin", tableBytes))
	current := kernelLimits
	for _, check := range checks {
		if !all && check.version != version || !picked.MatchString(check.name) {
			continue
		}
		if check.site != current {
			restartNodes(t, check.site)
			current = check.site
		}
		t.Run(check.name, check.run)
	}
}

// fromHost returns a value that is computed once, on the host. It is kept in PATH, which the guest inherits.
func fromHost(name string, compute func() string) string {
	for _, entry := range filepath.SplitList(os.Getenv("PATH")) {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	value := compute()
	_ = os.Setenv("PATH", os.Getenv("PATH")+":"+name+"="+value) // fails only for a bad name
	return value
}

// inRepository finds a file of the repository, from inside the guest too.
func inRepository(name string) string { return filepath.Join(fromHost("repository", nil), name) }
