package slurmjob

import (
	"bufio"
	"cmp"
	"encoding/json"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/watch"
)

// probeTimeout is how long probes may take to begin, and to answer once the command has ended.
const probeTimeout = 30 * time.Second

// probeStep is a Slurm job step that runs one [Probe] on each of a list of nodes.
type probeStep struct {
	srun  *os.Process
	input io.WriteCloser
	done  chan struct{} // closed once srun has ended

	// mutex guards the fields below.
	mutex sync.Mutex
	// events maps the node of each probe that has begun to its latest report, or else to its first event.
	events  map[string]probeEvent
	failure string // the first error, such as a line from srun that was not an event
}

// startProbes starts a probe on each node, and returns when all are measuring or the step has failed. onNotice receives
// their notices, on another goroutine.
func startProbes(c slurm.Component, nodes []string, request probeRequest, onNotice func(probeEvent)) *probeStep {
	p := &probeStep{done: make(chan struct{}), events: map[string]probeEvent{}}
	output, err := p.start(c, nodes)
	if err != nil {
		p.failure = err.Error()
		close(p.done)
		return p
	}
	_ = json.NewEncoder(p.input).Encode(request) // if srun has failed, its output says why
	allBegun := make(chan struct{})
	go func() {
		defer close(p.done)
		defer output.Close()
		announce := sync.OnceFunc(func() { close(allBegun) })
		for lines := bufio.NewScanner(output); lines.Scan(); {
			begun := p.handleLine(lines.Bytes(), onNotice)
			if begun == len(nodes) {
				announce()
			}
		}
	}()
	select {
	case <-allBegun:
	case <-p.done:
	case <-time.After(probeTimeout): // probes that begin later would miss some of the work
		p.abort("srun started no probe within " + probeTimeout.String())
	}
	return p
}

func (p *probeStep) start(c slurm.Component, nodes []string) (output io.ReadCloser, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	srun := c.OverlapCommand(nodes, self, ProbeCommand)
	p.input, err = srun.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err = srun.StdoutPipe()
	if err != nil {
		return nil, err
	}
	srun.Stderr = srun.Stdout
	err = srun.Start()
	p.srun = srun.Process // package run reaps srun along with all other children
	return output, err
}

// handleLine handles one line of srun's output, and returns how many probes have begun.
func (p *probeStep) handleLine(line []byte, onNotice func(probeEvent)) int {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	var event probeEvent
	switch {
	case json.Unmarshal(line, &event) != nil || event.Node == "":
		p.failure = cmp.Or(p.failure, string(line))
	case event.Notice != "":
		onNotice(event)
	default:
		p.events[event.Node] = event
	}
	return len(p.events)
}

// abort records why the probes are given up, and sends SIGTERM to srun.
func (p *probeStep) abort(why string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.failure = cmp.Or(p.failure, why)
	_ = p.srun.Signal(unix.SIGTERM) // fails only if it has ended
}

// close tells the probes that the command has ended.
func (p *probeStep) close(end watch.Exit) {
	if p.srun != nil {
		_ = json.NewEncoder(p.input).Encode(end) // a probe that has died is noticed by its missing report
		_ = p.input.Close()
	}
}

// await waits for the probes' final reports. A timeout of 0 means no timeout.
func (p *probeStep) await(timeout time.Duration) {
	var late <-chan time.Time
	if timeout > 0 {
		late = time.After(timeout)
	}
	select {
	case <-p.done:
	case <-late:
		p.abort("its probe did not answer")
	}
}

// latest returns a copy of a node's latest report, or the reason why there is none. If the local report shows that the
// command has ended, a report that stops earlier is marked as incomplete.
func (p *probeStep) latest(node string, local *report.Report) (r *report.Report, whyMissing string) {
	ended := local.ExitCode != nil
	p.mutex.Lock()
	defer p.mutex.Unlock()
	event := p.events[node]
	whyMissing = cmp.Or(p.failure, "its probe ended early")
	if event.Result == nil && event.SoFar == nil {
		if !ended {
			whyMissing = cmp.Or(p.failure, "its probe has yet to report")
		}
		return nil, whyMissing
	}
	r = new(*cmp.Or(event.Result, event.SoFar))
	r.Gaps = slices.Clone(r.Gaps)
	if ended && (event.Result == nil || r.CutShort && !local.CutShort && r.OOM == nil && r.Limit == nil) {
		r.AddLargeGap("not seen to the end: " + whyMissing)
	}
	return r, ""
}
