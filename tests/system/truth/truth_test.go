//go:build system

// Package truth compares the peak and the suggested limit of shmtop run with the kernel's own charge (the ground
// truth), for real programs. docs/truth.md describes the method.
package truth

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

var (
	programsFlag = flag.String("programs", "sort,tar,xz", "the programs to run, with commas, or all")
	waysFlag     = flag.String("ways", "own,shared,slurm", "the ways in which to run each, with commas")
	testdataFlag = flag.String("testdata", "", "set for the guest: the host's testdata directory")
	inputsFlag   = flag.String("inputs", "", "set for the guest: the host's directory of prepared inputs")
)

func TestMain(m *testing.M) { harness.Main(m, nil) }

func TestTruth(t *testing.T) {
	ways := chosenWays(t)
	options := guest.Options{Commands: []string{"cmd/shmtop"}, Disk: true, Timeout: 2 * time.Hour, Output: os.Stdout}
	if slices.Contains(ways, slurm) {
		options.SlurmConf = []string{"SchedulerParameters=batch_sched_delay=0"}
	}
	if *inputsFlag == "" {
		testdata, inputs := prepareOnHost(t)
		options.Args = []string{"-programs", *programsFlag, "-ways", *waysFlag, "-testdata", testdata, "-inputs", inputs}
	}
	if !guest.Enter(t, options) {
		return
	}
	mountForUser(t, *testdataFlag, testdataDir)
	mountForUser(t, *inputsFlag, inputsDir)
	t.Run("calibration", testCalibration)
	var rows []row
	for _, p := range chosenPrograms(t, testdataDir) {
		t.Run(p.name, func(t *testing.T) { rows = append(rows, testProgram(t, p, ways)) })
	}
	fmt.Print("\n", table(rows), "\n")
}

func chosenWays(t *testing.T) []way {
	var ways []way
	for name := range strings.SplitSeq(*waysFlag, ",") {
		if !slices.Contains(allWays, way(name)) {
			t.Fatalf("no way %q among %v", name, allWays)
		}
		ways = append(ways, way(name))
	}
	return ways
}

// testCalibration checks the suite's own measurement. It must find a known amount of memory, and count neither the
// background process nor the cache of a file on disk.
func testCalibration(t *testing.T) {
	const known, tolerance = 48 * size.MiB, 4 * size.MiB
	script := fmt.Sprintf("fallocate -l %[1]d /dev/shm/known && head -c %[1]d /dev/zero >cached", known)
	got := runInSharedCgroup(t, newJob(t, []string{"sh", "-c", script}))
	if got.truth < known-tolerance || got.truth > known+tolerance {
		t.Errorf("the truth of %s is measured as %s", size.Format(known), size.Format(got.truth))
	}
}

func testProgram(t *testing.T, p program, ways []way) row {
	r := row{program: p, outcomes: map[way]outcome{}}
	var suggestions []int64
	for _, w := range ways {
		t.Run(string(w), func(t *testing.T) {
			got := w.run(t, newJob(t, p.command()))
			r.outcomes[w] = got
			if got.suggestion > 0 {
				suggestions = append(suggestions, got.suggestion)
			}
			t.Logf("truth %s, peak %s, exact %v", size.Format(got.truth), size.Format(got.peak), got.exact)
			if faults := got.faults(); len(faults) > 0 {
				t.Errorf("%s\n%s", strings.Join(faults, "\n"), got.summary)
			}
		})
	}
	if len(suggestions) == 0 {
		return r
	}
	// One rerun tests every suggestion, because it uses the smallest, and Slurm's processes take a part of that.
	r.rerunLimit = slices.Min(suggestions)
	r.rerunFinished = t.Run("rerun", func(t *testing.T) {
		t.Logf("limit %s", size.Format(r.rerunLimit))
		dropCaches(t)
		j := newJob(t, p.command())
		j.limit = r.rerunLimit
		if slices.Contains(ways, slurm) {
			submit(t, j).wait()
		} else {
			runInOwnCgroup(t, j)
		}
	})
	return r
}

// dropCaches makes the next job read its program and inputs within its own limit, as on a node that is new to them.
func dropCaches(t *testing.T) {
	harness.Check(t, os.WriteFile("/proc/sys/vm/drop_caches", []byte("1"), 0))
}
