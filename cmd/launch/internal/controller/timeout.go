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
	// timeoutStatus is that of timeout(1).
	timeoutStatus = 124
	// inspectionPatience is how long the agents get to say what their ranks are doing.
	inspectionPatience = time.Second
)

// inspection collects the ranks' pages between the timeout and the end of the job.
type inspection struct {
	over     <-chan time.Time // nil unless it is under way
	answered map[int]bool     // by a node's first rank
	ranks    []diagnosis.Rank
}

// timeOut begins to end a job that has run for too long. Until endInspection, the ranks are as they were.
func (s *supervisor) timeOut() {
	if s.failure != nil { // the ranks are being ended already, but a stalled reader may hold launch
		if s.giveUp == nil {
			s.giveUp = time.After(s.job.Grace + outputGrace)
		}
		return
	}
	s.timedOut = true
	s.failure = &Failure{Status: timeoutStatus, Message: fmt.Sprintf("the job has not finished in %v (--timeout)", s.job.Timeout)}
	if s.ready < len(s.nodes) || s.ending { // no rank has started, or none is left
		s.endInspection()
		return
	}
	s.inspection = inspection{over: time.After(inspectionPatience), answered: map[int]bool{}}
	s.nodes.broadcast(wire.Inspect, 0)
}

func (s *supervisor) takePages(f wire.Frame) {
	var ranks []diagnosis.Rank
	if s.inspection.over == nil || json.Unmarshal(f.Data, &ranks) != nil {
		return
	}
	s.inspection.ranks = append(s.inspection.ranks, ranks...)
	if s.inspection.answered[f.Rank] = true; len(s.inspection.answered) == len(s.nodes) {
		s.endInspection()
	}
}

// endInspection reports what the agents have answered so far, and ends the job.
func (s *supervisor) endInspection() {
	var lines []string
	for _, run := range diagnosis.Diagnose(s.inspection.ranks) {
		lines = append(append(lines, run.Summary("not heard from")...), run.Findings...)
	}
	for _, n := range s.nodes {
		if s.inspection.over != nil && !s.inspection.answered[n.First] {
			lines = append(lines, fmt.Sprintf("The agent of %s on %s did not answer in %v.", n.Ranks(), n.Host, inspectionPatience))
		}
	}
	if len(lines) > 0 {
		s.sinks.note("what the ranks were doing at the timeout:\n  " + strings.Join(lines, "\n  "))
	}
	s.inspection, s.giveUp = inspection{}, time.After(s.job.Grace+outputGrace)
	s.end(s.job.Grace, unix.SIGTERM, unix.SIGCONT)
}
