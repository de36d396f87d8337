// Package slurmjob extends shmtop run to the whole Slurm job that it runs in.
//
// [Join] uses srun to start a probe (probe.go) on each of the job's other nodes. A probe is a shmtop process that
// measures its node and sends reports back as lines of JSON (probestep.go). Meanwhile the Slurm controller is asked for
// the job's allocations (site.go). [Job.Combine] merges the nodes' reports into one.
package slurmjob

import (
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/watch"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Options says how the other nodes are measured.
type Options struct {
	watch.Options
	// ReportPattern is the name of the report, before its % fields are expanded.
	ReportPattern string
	// Say receives the notices from the other nodes. Stop is called once, if a node has stopped its work at the limit.
	Say  func(string)
	Stop func()
}

// Job is the Slurm job that a run is part of.
type Job struct {
	place      slurm.Place
	watcher    *watch.Watcher
	options    Options
	components []*component
	site       *site
	// steps are the components' probe steps, without those that are nil.
	steps []*probeStep
}

// component is one component of a heterogeneous job, or the whole of an ordinary job. It has its own cgroup on each
// node.
type component struct {
	slurm.Component
	// nodes are the component's nodes on which the command's work may run.
	nodes []string
	// probes is nil if no other node is measured.
	probes *probeStep
}

// Join decides which nodes and processes a run inside a Slurm job measures, and starts the probes on the other nodes.
func Join(place slurm.Place, watcher *watch.Watcher, options Options) (*Job, error) {
	j := &Job{place: place, watcher: watcher, options: options}
	stepNodes, err := slurm.Expand(place.StepNodes)
	if err != nil && place.IsTask {
		return nil, fmt.Errorf("reading the nodes of Slurm step %s.%s: %w", place.Job, place.Step, err)
	}
	inStep := make(map[string]bool, len(stepNodes))
	for _, node := range stepNodes {
		inStep[node] = true
	}
	for _, c := range place.Components {
		nodes, err := slurm.Expand(c.Nodes)
		if err != nil {
			return nil, fmt.Errorf("reading the nodes of Slurm job %s: %w", c.Job, err)
		}
		nodes = slices.DeleteFunc(nodes, func(node string) bool { return place.IsTask && !inStep[node] })
		if len(nodes) > 0 {
			j.components = append(j.components, &component{Component: c, nodes: nodes})
		}
	}
	// A single task, or a script on the job's only node, keeps measuring just its own process tree. The job may have
	// other processes there, which this command's limit must not stop.
	isSpread := len(j.components) > 1 || len(j.components) == 1 && len(j.components[0].nodes) > 1
	if place.Step == "" && (isSpread || place.Node == "") || j.measuresAllTasks() {
		_ = watcher.MeasureWholeJob() // a node that cannot be measured whole is reported as not seen
		j.startProbes()
	}
	return j, nil
}

// measuresAllTasks reports whether this process is the first of several tasks in a step, and so measures them all.
func (j *Job) measuresAllTasks() bool { return j.place.IsTask && j.place.Tasks > 1 }

func (j *Job) isHere(c *component, node string) bool {
	return c.Job == j.place.Job && node == j.place.Node
}

func (j *Job) startProbes() {
	request := probeRequest{Options: j.options.Options}
	if path := j.place.FileName(j.options.ReportPattern, anyHost); path != j.place.FileName(j.options.ReportPattern, "") {
		request.ReportPath, _ = filepath.Abs(path) // empty, so that no report is written, if the working directory has gone
	}
	stop := sync.OnceFunc(j.options.Stop)
	onNotice := func(event probeEvent) {
		j.options.Say(show.Text(event.Node + ": " + event.Notice))
		if event.Stopped {
			stop()
		}
	}
	var starting sync.WaitGroup
	for _, c := range j.components {
		if others := slices.DeleteFunc(slices.Clone(c.nodes), func(node string) bool { return j.isHere(c, node) }); len(others) > 0 {
			starting.Go(func() { c.probes = startProbes(c.Component, others, request, onNotice) })
		}
	}
	starting.Wait()
	for _, c := range j.components {
		if c.probes == nil {
			continue
		}
		j.steps = append(j.steps, c.probes)
		if c.probes.srun != nil {
			j.watcher.IgnoreProbe(c.probes.srun.Pid)
		}
	}
}

// Start asks for the job's allocation in the background. It forwards the command's exit to the probes and to the
// channel that it returns. If the command is the first of several tasks, measuring goes on until the others have ended.
func (j *Job) Start(ended <-chan watch.Exit) <-chan watch.Exit {
	j.site = querySite(j.place)
	passed := make(chan watch.Exit, 1)
	go func() {
		end := <-ended
		if j.measuresAllTasks() && end.Status == 0 { // a failure must reach Slurm at once, without waiting for the other tasks
			end.AwaitStep = j.place.Step
		}
		for _, step := range j.steps {
			step.close(end)
		}
		passed <- end
	}()
	return passed
}

// Await waits for the final reports of the other nodes and for the controller's answers. local is this node's final
// report.
func (j *Job) Await(local *report.Report) {
	timeout := probeTimeout + j.options.Policy.Grace
	if j.measuresAllTasks() && *local.ExitCode == 0 {
		timeout = 0
	}
	for _, step := range j.steps {
		step.await(timeout)
	}
	j.site.await()
}

// Combine merges this node's report with the latest reports of the other nodes. Any goroutine may call it after Start.
func (j *Job) Combine(local *report.Report) *report.Report {
	wholeJob, remote := j.watcher.Coverage()
	if !wholeJob && len(j.steps) == 0 {
		if j.place.Tasks > 1 {
			local.AddLargeGap(fmt.Sprintf("this is 1 of %d tasks; to measure them all: srun shmtop run -- PROGRAM", j.place.Tasks))
		}
		j.site.applyAllocation(local, j.place.Job, j.place.Node)
		return local
	}
	var all []report.Part
	var components []report.Component
	for _, c := range j.components {
		parts := j.partsOf(c, local, wholeJob)
		all = append(all, parts...)
		if c.HetGroup >= 0 {
			components = append(components, report.Merge(parts).AsComponent(c.Job, c.HetGroup))
		}
	}
	whole := report.Merge(all)
	whole.Components = components
	whole.CopyExit(local)
	switch {
	case wholeJob:
	case remote == "ssh":
		whole.AddLargeGap(watch.OutsideTree(remote))
	case remote == "" && j.place.Node == "":
		whole.AddLargeGap(outsideJob(local))
	}
	return whole
}

func (j *Job) partsOf(c *component, local *report.Report, wholeJob bool) []report.Part {
	parts := make([]report.Part, len(c.nodes))
	for i, node := range c.nodes {
		part := report.Part{Node: node, WhyMissing: "srun ran inside a step; put shmtop run in the batch script"}
		switch {
		case j.isHere(c, node) && wholeJob:
			part.Report = local
		case j.isHere(c, node):
			part.WhyMissing = watch.ErrNoJobCgroup.Error()
		case c.probes != nil:
			part.Report, part.WhyMissing = c.probes.latest(node, local)
		}
		if part.Report != nil {
			j.site.applyAllocation(part.Report, c.Job, node)
		}
		if c.HetGroup >= 0 {
			part.Job = c.Job
		}
		parts[i] = part
	}
	return parts
}

// outsideJob describes the gap left by a command that stayed on the login node while the job's nodes were measured.
func outsideJob(local *report.Report) string {
	used := ""
	if local.Bytes != nil {
		used = ", in " + size.Format(*local.Bytes)
	}
	return fmt.Sprintf("no srun was seen: the command ran outside the job, on %s%s; use: shmtop run -- srun PROGRAM", local.Host, used)
}
