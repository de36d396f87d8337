// Package slurmjob extends a run to the Slurm job that it is part of: its other nodes, its allocation and its site.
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
	// Say gets the notices of the other nodes, and Stop is called once if one has stopped the work at its limit.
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
}

// component is a part of the job with a cgroup of its own on each node.
type component struct {
	slurm.Component
	// nodes are those of its nodes that the command's work may run on.
	nodes []string
	// probes is nil if no other node is measured.
	probes *probes
}

// Join decides what a run inside a Slurm job measures, and begins on the other nodes.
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
	// A lone task, or a script on its only node, may have neighbours that are not its limit's to stop.
	isSpread := len(j.components) > 1 || len(j.components) == 1 && len(j.components[0].nodes) > 1
	if place.Step == "" && (isSpread || place.Node == "") || j.speaksForTasks() {
		_ = watcher.Widen() // a node that cannot be measured whole is reported as not seen
		j.startProbes()
	}
	return j, nil
}

func (j *Job) speaksForTasks() bool { return j.place.IsTask && j.place.Tasks > 1 }

func (j *Job) isHere(c *component, node string) bool {
	return c.Job == j.place.Job && node == j.place.Node
}

func (j *Job) startProbes() {
	request := probeRequest{Options: j.options.Options}
	if path := j.place.FileName(j.options.ReportPattern, anyHost); path != j.place.FileName(j.options.ReportPattern, "") {
		request.ReportPath, _ = filepath.Abs(path) // none is written if the directory has gone
	}
	stop := sync.OnceFunc(j.options.Stop)
	hear := func(event probeEvent) {
		j.options.Say(show.Text(event.Node + ": " + event.Notice))
		if event.Stopped {
			stop()
		}
	}
	var starting sync.WaitGroup
	for _, c := range j.components {
		if others := slices.DeleteFunc(slices.Clone(c.nodes), func(node string) bool { return j.isHere(c, node) }); len(others) > 0 {
			starting.Go(func() { c.probes = startProbes(c.Component, others, request, hear) })
		}
	}
	starting.Wait()
	for probes := range j.allProbes {
		if probes.srun != nil {
			j.watcher.Ignore(probes.srun.Pid)
		}
	}
}

func (j *Job) allProbes(yield func(*probes) bool) {
	for _, c := range j.components {
		if c.probes != nil && !yield(c.probes) {
			return
		}
	}
}

// Follow begins to ask about the job's allocation, and passes the command's ending on, to the probes too.
// The first task's command may end before the others.
func (j *Job) Follow(ended <-chan watch.Ending) <-chan watch.Ending {
	j.site = askSite(j.place)
	passed := make(chan watch.Ending, 1)
	go func() {
		end := <-ended
		if j.speaksForTasks() && end.Status == 0 { // Slurm must hear of a failure at once
			end.AwaitStep = j.place.Step
		}
		for probes := range j.allProbes {
			probes.close(end)
		}
		passed <- end
	}()
	return passed
}

// Await waits for the last reports of the other nodes and for the controller's answers, given this node's last report.
func (j *Job) Await(local *report.Report) {
	timeout := probeTimeout + j.options.Policy.Grace
	if j.speaksForTasks() && *local.ExitCode == 0 {
		timeout = 0
	}
	for probes := range j.allProbes {
		probes.await(timeout)
	}
	j.site.await()
}

// Combine returns the job's report, given this node's and the latest of the others.
func (j *Job) Combine(local *report.Report) *report.Report {
	widened, remote := j.watcher.Coverage()
	if !widened && !slices.ContainsFunc(j.components, func(c *component) bool { return c.probes != nil }) {
		if j.place.Tasks > 1 {
			local.Missed(fmt.Sprintf("this is 1 of %d tasks; to measure them all: srun shmtop run -- PROGRAM", j.place.Tasks))
		}
		j.site.fit(local, j.place.Job, j.place.Node)
		return local
	}
	var all []report.Part
	var components []report.Component
	for _, c := range j.components {
		parts := j.partsOf(c, local, widened)
		all = append(all, parts...)
		if c.HetGroup >= 0 {
			components = append(components, report.Merge(parts).AsComponent(c.Job, c.HetGroup))
		}
	}
	whole := report.Merge(all)
	whole.Components = components
	whole.EndAs(local)
	switch {
	case widened:
	case remote == "ssh":
		whole.Missed(watch.OutsideTree(remote))
	case remote == "" && j.place.Node == "":
		whole.Missed(outsideJob(local))
	}
	return whole
}

func (j *Job) partsOf(c *component, local *report.Report, widened bool) []report.Part {
	parts := make([]report.Part, len(c.nodes))
	for i, node := range c.nodes {
		part := report.Part{Node: node, WhyMissing: "srun ran inside a step; put shmtop run in the batch script"}
		switch {
		case j.isHere(c, node) && widened:
			part.Report = local
		case j.isHere(c, node):
			part.WhyMissing = watch.ErrNoJobCgroup.Error()
		case c.probes != nil:
			part.Report, part.WhyMissing = c.probes.latest(node, local)
		}
		if part.Report != nil {
			j.site.fit(part.Report, c.Job, node)
		}
		if c.HetGroup >= 0 {
			part.Job = c.Job
		}
		parts[i] = part
	}
	return parts
}

// outsideJob describes a command that stayed on the login node, while the job's nodes were measured.
func outsideJob(local *report.Report) string {
	used := ""
	if local.Bytes != nil {
		used = ", in " + size.Format(*local.Bytes)
	}
	return fmt.Sprintf("no srun was seen: the command ran outside the job, on %s%s; use: shmtop run -- srun PROGRAM", local.Host, used)
}
