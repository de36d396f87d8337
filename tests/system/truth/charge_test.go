//go:build system

package truth

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// The truth must not share a mistake with shmtop, so this file uses none of the product's readers.

// charge is one reading of a cgroup, in bytes.
type charge struct {
	current     int64 // memory.current
	reclaimable int64 // cache of disk files, and reclaimable slab
	peak        int64 // memory.peak, read last
	others      int64 // the most that was not the job's, since the reading before
}

// readCharge reads memory.current on both sides of memory.stat and keeps the lower value.
// Cache that comes or goes between the files is then never taken for unreclaimable memory.
func readCharge(cgroup string) (charge, error) {
	before, beforeErr := readNumber(cgroup + "/memory.current")
	stat, statErr := os.ReadFile(cgroup + "/memory.stat")
	after, afterErr := readNumber(cgroup + "/memory.current")
	peak, peakErr := readNumber(cgroup + "/memory.peak")
	reclaimable, parseErr := sumOfFields(string(stat), "active_file", "inactive_file", "slab_reclaimable")
	return charge{current: min(before, after), reclaimable: reclaimable, peak: peak},
		errors.Join(beforeErr, statErr, afterErr, peakErr, parseErr)
}

// pollCharge reads a cgroup every few milliseconds, until the returned function is called. That function returns the
// job's highest unreclaimable charge. others must return the most memory that was not the job's since its last call.
func pollCharge(t *testing.T, cgroup string, others func() (int64, error)) (stop func() int64) {
	var readings []charge
	// The thread ends with the goroutine, so no other work inherits its priority.
	outrankJob := sync.OnceValue(func() error {
		runtime.LockOSThread()
		return unix.Setpriority(unix.PRIO_PROCESS, unix.Gettid(), -20)
	})
	end := repeat(t, 3*time.Millisecond, func() error {
		c, err := readCharge(cgroup)
		var othersErr error
		c.others, othersErr = others()
		readings = append(readings, c)
		return errors.Join(outrankJob(), err, othersErr)
	})
	return func() int64 {
		end()
		return highestUnreclaimable(readings)
	}
}

// highestUnreclaimable returns the highest unreclaimable charge among the readings. It also finds a spike between two
// readings, if the spike raised memory.peak. From such a spike it subtracts the largest cache of the adjacent readings.
func highestUnreclaimable(readings []charge) int64 {
	var highest int64
	for i, c := range readings {
		highest = max(highest, c.current-c.reclaimable-c.others)
		if i == 0 || i == len(readings)-1 || c.peak == readings[i-1].peak {
			continue
		}
		before, after := readings[i-1], readings[i+1]
		highest = max(highest, c.peak-max(before.reclaimable, c.reclaimable, after.reclaimable)-max(before.others, c.others))
	}
	return highest
}

func TestHighestUnreclaimable(t *testing.T) {
	for name, c := range map[string]struct {
		readings []charge
		want     int64
	}{
		"cache":            {[]charge{{10, 0, 10, 0}, {90, 60, 90, 0}, {70, 60, 90, 0}}, 30},
		"other memory":     {[]charge{{50, 0, 50, 40}, {90, 0, 90, 60}, {40, 0, 90, 20}}, 30},
		"spike":            {[]charge{{20, 10, 20, 0}, {20, 10, 90, 0}, {20, 10, 90, 0}}, 80},
		"cache just freed": {[]charge{{80, 70, 80, 0}, {10, 0, 82, 0}, {10, 0, 82, 0}}, 12},
		"cache just read":  {[]charge{{10, 0, 10, 0}, {10, 0, 80, 0}, {80, 70, 80, 0}}, 10},
		"an earlier peak":  {[]charge{{10, 0, 90, 0}, {10, 0, 90, 0}, {10, 0, 90, 0}}, 10},
	} {
		if got := highestUnreclaimable(c.readings); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

// repeat calls sample in one goroutine, with pauses, until the returned function is called or the test ends.
// That function fails the test if a sample failed.
func repeat(t *testing.T, pause time.Duration, sample func() error) (end func()) {
	quit, result := make(chan struct{}), make(chan error, 1)
	go func() {
		for {
			if err := sample(); err != nil {
				result <- err
				return
			}
			select {
			case <-quit:
				result <- nil
				return
			case <-time.After(pause):
			}
		}
	}()
	wait := sync.OnceValue(func() error {
		close(quit)
		return <-result
	})
	t.Cleanup(func() { _ = wait() })
	return func() { harness.Check(t, wait()) }
}

func readNumber(path string) (int64, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
}

// sumOfFields adds up the numbers that follow the keys, in text with one key at the start of each line.
func sumOfFields(text string, keys ...string) (int64, error) {
	var sum int64
	for _, key := range keys {
		_, rest, _ := strings.Cut("\n"+text, "\n"+key)
		line, _, _ := strings.Cut(rest, "\n")
		number, err := strconv.ParseInt(strings.TrimSpace(strings.TrimSuffix(line, "kB")), 10, 64)
		if err != nil {
			return 0, fmt.Errorf("no number for %s in %q", key, text)
		}
		sum += number
	}
	return sum, nil
}
