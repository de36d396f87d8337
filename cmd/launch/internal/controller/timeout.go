package controller

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
	"github.com/onecopy-hpc/onecopy/internal/diagnosis"
)

const (
	// timeoutStatus is the exit status after --timeout, the same as that of timeout(1).
	timeoutStatus = 124
	// inspectionTimeout is how long the agents get to say what their ranks are doing.
	inspectionTimeout = time.Second
)

// inspection collects the ranks' status pages between the timeout and the end of the job.
type inspection struct {
	deadline <-chan time.Time // nil unless an inspection is in progress
	answered map[int]bool     // by a node's first rank
	ranks    []diagnosis.Rank
}

// timeOut begins to end a job that has run for too long. The ranks get no signal until endInspection, so that their
// status pages still show what they were waiting for.
func (c *controller) timeOut() {
	if c.failure != nil { // the job is already ending, but a stalled reader could block launch
		if c.exitDeadline == nil {
			c.exitDeadline = time.After(c.job.Grace + outputGrace)
		}
		return
	}
	c.timedOut = true
	c.failure = &Failure{Status: timeoutStatus, Message: fmt.Sprintf("the job has not finished in %v (--timeout)", c.job.Timeout)}
	if c.ready < len(c.nodes) || c.ending { // no rank has started, or none is left
		c.endInspection()
		return
	}
	c.inspection = inspection{deadline: time.After(inspectionTimeout), answered: map[int]bool{}}
	c.nodes.broadcast(wire.Inspect, 0)
}

func (c *controller) addStatusPages(f wire.Frame) {
	var ranks []diagnosis.Rank
	if c.inspection.deadline == nil || json.Unmarshal(f.Data, &ranks) != nil {
		return
	}
	c.inspection.ranks = append(c.inspection.ranks, ranks...)
	c.inspection.answered[f.Rank] = true
	if len(c.inspection.answered) == len(c.nodes) {
		c.endInspection()
	}
}

// endInspection reports what the agents have answered so far, and ends the job.
func (c *controller) endInspection() {
	lines := diagnosis.Report(diagnosis.Diagnose(c.inspection.ranks))
	for _, n := range c.nodes {
		if c.inspection.deadline != nil && !c.inspection.answered[n.First] {
			lines = append(lines, fmt.Sprintf("The agent of %s on %s did not answer in %v.", n.Ranks(), n.Host, inspectionTimeout))
		}
	}
	if len(lines) > 0 {
		c.sinks.reportAsync("what the ranks were doing at the timeout:\n  " + strings.Join(lines, "\n  "))
	}
	c.inspection = inspection{}
	c.exitDeadline = time.After(c.job.Grace + outputGrace)
	c.end(c.job.Grace, unix.SIGTERM, unix.SIGCONT)
}
