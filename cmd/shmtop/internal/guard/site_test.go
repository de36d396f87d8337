package guard

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// countingCounter is a counter that a test can read.
type countingCounter struct {
	prometheus.Counter
	increments chan struct{}
}

func (c countingCounter) Inc() { c.increments <- struct{}{} }

func TestExemptionToleranceAndCount(t *testing.T) {
	c := newController(t)
	c.allocate(100)
	// Job 10 is not listed, so its partition is unknown.
	c.write("squeue", "#!/bin/sh\nprintf '7 debug\\n8 debugging\\n9 batch\\n'\n")
	stopped := countingCounter{increments: make(chan struct{}, 100)}
	c.site = Site{ExemptPartitions: []string{"gpu", "debug"}, Tolerance: Tolerance{percent: 10}, Stopped: stopped}
	synctest.Test(t, func(t *testing.T) {
		c.t = t
		read := c.guard()
		for range 8 {
			read(500, 111, 110, 500)
			time.Sleep(time.Second)
		}
		synctest.Wait()
	})
	log := c.read("log")
	for _, want := range []string{
		"slurm:7@n1: not guarded: partition debug is exempt",
		"slurm:8@n1: needs 111 MiB, over its limit of 110 MiB; would send TERM",
		"slurm:9@n1: guarding, with an allocation of 100 MiB and a limit of 110 MiB",
		"slurm:10@n1: not guarded: squeue does not list job 10",
	} {
		if !strings.Contains(log, want) {
			t.Errorf("want %q", want)
		}
	}
	if t.Failed() || strings.Count(log, "warning") != 1 || len(stopped.increments) != 1 {
		t.Errorf("counted %d stops:\n%s", len(stopped.increments), log)
	}
}

func TestAMisspelledExemptPartitionIsLogged(t *testing.T) {
	newController(t).write("sinfo", "#!/bin/sh\nprintf 'debug\\nbatch\\n'\n")
	var log strings.Builder
	Guard{Site: Site{ExemptPartitions: []string{"debug", "bacth"}}, Log: &log}.checkPartitions()
	if text := log.String(); strings.Count(text, "\n") != 1 || !strings.Contains(text, `no partition "bacth"`) {
		t.Errorf("got %q", text)
	}
}

func TestTolerance(t *testing.T) {
	for text, want := range map[string]int64{"0": 200, "0%": 200, "2.5%": 205, "1G": 1224} {
		var tolerance Tolerance
		err := tolerance.Set(text)
		if got := tolerance.limit(200 * size.MiB); err != nil || got != want*size.MiB || tolerance.limit(0) != 0 {
			t.Errorf("%s: got %d (%v), want %d MiB", text, got, err, want)
		}
	}
	for _, text := range []string{"", "10", "%", "-1%", "NaN%", "Inf%", "-1G", "7E", "5M%"} {
		if new(Tolerance).Set(text) == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
