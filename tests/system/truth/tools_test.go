//go:build system

package truth

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// toolFigures holds the peaks that other tools give for a job, in bytes. The first three leave shmtop out.
type toolFigures struct {
	sumOfRSS, smem, time, sstat int64
}

// pollHighest samples until the returned function is called, which gives the highest sample.
func pollHighest(t *testing.T, pause time.Duration, sample func() (int64, error)) (stop func() int64) {
	var highest int64
	end := repeat(t, pause, func() error {
		bytes, err := sample()
		highest = max(highest, bytes)
		return err
	})
	return func() int64 {
		end()
		return highest
	}
}

// pollSumOfRSS adds up what top and ps show for a cgroup's processes.
func pollSumOfRSS(t *testing.T, cgroup string) (stop func() int64) {
	return pollHighest(t, 50*time.Millisecond, func() (int64, error) {
		var sum int64
		pids, _ := os.ReadFile(cgroup + "/cgroup.procs") // absent until the script starts
		for pid := range strings.FieldsSeq(string(pids)) {
			status, _ := os.ReadFile("/proc/" + pid + "/status")
			kibibytes, _ := sumOfFields(string(status), "VmRSS:") // 0 for a process that has exited
			if !strings.HasPrefix(string(status), "Name:\tshmtop\n") {
				sum += kibibytes * size.KiB
			}
		}
		return sum, nil
	})
}

// pollSmem adds up the PSS that smem shows for the ordinary user, whose only processes are the job's.
func pollSmem(t *testing.T) (stop func() int64) {
	return pollHighest(t, 100*time.Millisecond, func() (int64, error) {
		// smem sometimes fails when a process exits under it, and that sample is then empty.
		output, _ := exec.Command("smem", "--no-header", "--userfilter", "^"+guest.User+"$", "--columns", "pss name").Output()
		var sum int64
		for line := range strings.Lines(string(output)) {
			pss, name, _ := strings.Cut(strings.TrimSpace(line), " ")
			kibibytes, err := strconv.ParseInt(pss, 10, 64)
			if err != nil {
				return 0, fmt.Errorf("smem printed %q", line)
			}
			if name != "shmtop" {
				sum += kibibytes * size.KiB
			}
		}
		return sum, nil
	})
}

func timeMaxRSS(j job) int64 {
	kibibytes, err := readNumber(j.dir + "/time")
	harness.Check(j.t, err)
	return kibibytes * size.KiB
}

func sstatMaxRSS(t *testing.T, id string) int64 {
	sstat := []string{"sstat", "--noheader", "--parsable2", "--noconvert", "--format=MaxRSS", "--jobs", id + ".batch"}
	return parseSize(t, strings.TrimSpace(harness.Succeed(t, sstat).Stdout))
}
