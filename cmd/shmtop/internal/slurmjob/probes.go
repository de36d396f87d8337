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

// probes is a step of the job, with one Probe on each of some nodes.
type probes struct {
	srun  *os.Process
	input io.WriteCloser
	done  chan struct{} // closed once srun has ended

	mutex sync.Mutex
	// events has the latest report of each probe that has begun, or else its first event.
	events    map[string]probeEvent
	complaint string // the first line that was no event
}

// startProbes returns when the probes are measuring, or have failed. Hear gets their notices.
func startProbes(c slurm.Component, nodes []string, request probeRequest, hear func(probeEvent)) *probes {
	p := &probes{done: make(chan struct{}), events: map[string]probeEvent{}}
	output, err := p.start(c, nodes)
	if err != nil {
		p.complaint = err.Error()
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
			if p.take(lines.Bytes(), hear) == len(nodes) {
				announce()
			}
		}
	}()
	select {
	case <-allBegun:
	case <-p.done:
	case <-time.After(probeTimeout): // probes that begin later would miss some of the work
		p.abandon("srun started no probe within " + probeTimeout.String())
	}
	return p
}

func (p *probes) start(c slurm.Component, nodes []string) (output io.ReadCloser, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	srun := c.OverlapCommand(nodes, self, ProbeCommand)
	if p.input, err = srun.StdinPipe(); err != nil {
		return nil, err
	}
	if output, err = srun.StdoutPipe(); err != nil {
		return nil, err
	}
	srun.Stderr = srun.Stdout
	err = srun.Start()
	p.srun = srun.Process // reaped with our other children
	return output, err
}

// take handles a line of srun's output, and returns how many probes have begun.
func (p *probes) take(line []byte, hear func(probeEvent)) int {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	var event probeEvent
	switch {
	case json.Unmarshal(line, &event) != nil || event.Node == "":
		p.complaint = cmp.Or(p.complaint, string(line))
	case event.Notice != "":
		hear(event)
	default:
		p.events[event.Node] = event
	}
	return len(p.events)
}

func (p *probes) abandon(why string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.complaint = cmp.Or(p.complaint, why)
	_ = p.srun.Signal(unix.SIGTERM) // fails only if it has ended
}

// close tells the probes that the command has ended.
func (p *probes) close(end watch.Ending) {
	if p.srun != nil {
		_ = json.NewEncoder(p.input).Encode(end) // a lost probe shows by its silence
		_ = p.input.Close()
	}
}

// await waits for the probes' last reports. A timeout of 0 has no end.
func (p *probes) await(timeout time.Duration) {
	var late <-chan time.Time
	if timeout > 0 {
		late = time.After(timeout)
	}
	select {
	case <-p.done:
	case <-late:
		p.abandon("its probe did not answer")
	}
}

// latest returns a copy of a node's latest report, or why there is none.
// Once the command has ended, as the local report tells, any that does not reach that end is incomplete.
func (p *probes) latest(node string, local *report.Report) (r *report.Report, whyMissing string) {
	ended := local.ExitCode != nil
	p.mutex.Lock()
	defer p.mutex.Unlock()
	event := p.events[node]
	whyMissing = cmp.Or(p.complaint, "its probe ended early")
	if event.Result == nil && event.SoFar == nil {
		if !ended {
			whyMissing = cmp.Or(p.complaint, "its probe has yet to report")
		}
		return nil, whyMissing
	}
	r = new(*cmp.Or(event.Result, event.SoFar))
	r.Gaps = slices.Clone(r.Gaps)
	if ended && (event.Result == nil || r.CutShort && !local.CutShort && r.OOM == nil && r.Limit == nil) {
		r.Missed("not seen to the end: " + whyMissing)
	}
	return r, ""
}
