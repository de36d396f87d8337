package run

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	noJobCgroup = "the job is in no cgroup of Slurm's, so its processes cannot be found"
	// mostNamed is how many nodes a line of the summary names.
	mostNamed = 6
)

// Node is what a Slurm job used on one node.
type Node struct {
	Name string `json:"name"`
	// Peak is nil if the node was not seen.
	Peak     *int64 `json:"peak_bytes"`
	Complete bool   `json:"complete"`
}

// slurmJob extends a run to the Slurm job that it is part of.
type slurmJob struct {
	slurm.Place
	nodes   []string // those that the command's work may run on
	probes  *probes
	stopped atomic.Bool // a probe has stopped the work on its node
}

// joinJob decides what a run inside a Slurm job measures, and begins on the other nodes.
func joinJob(place slurm.Place, w *watcher, options Options) (*slurmJob, error) {
	j, list := &slurmJob{Place: place}, place.Nodes
	if place.IsTask {
		list = place.StepNodes
	}
	var err error
	if j.nodes, err = slurm.Expand(list); err != nil {
		return nil, fmt.Errorf("reading the nodes of Slurm job %s: %w", place.Job, err)
	}
	scope, inCgroup := accounting.OwnSlurmJob()
	if inCgroup {
		w.slurmJob = &scope
	}
	// A lone task, or a script on its only node, may have neighbours that are none of its business.
	spread := place.Step == "" && (len(j.nodes) > 1 || place.Node == "") || j.speaksForTasks()
	if !spread {
		return j, nil
	}
	if inCgroup {
		w.widen(scope)
	}
	others := slices.DeleteFunc(slices.Clone(j.nodes), func(node string) bool { return node == place.Node })
	if len(others) == 0 {
		return j, nil
	}
	told := orders{Interval: options.Interval, Limit: options.Limit, Policy: options.Policy}
	if strings.Contains(options.ReportPath, hostMark) {
		told.ReportPath, _ = filepath.Abs(options.ReportPath) // none is written if the directory has gone
	}
	j.probes = startProbes(place.Job, others, told, func(news bulletin) {
		fmt.Fprintln(options.Summary, "shmtop:", show.Text(news.Node+": "+news.Notice))
		if news.Stopped && !j.stopped.Swap(true) {
			_ = unix.Kill(os.Getpid(), unix.SIGTERM) // which is passed on to the command
		}
	})
	if j.probes.srun != nil {
		w.probesPID = j.probes.srun.Pid
	}
	return j, nil
}

func (j *slurmJob) speaksForTasks() bool { return j.IsTask && j.Tasks > 1 }

// follow passes the command's ending on, to the probes too. The first task's command may end before the others.
func (j *slurmJob) follow(ended <-chan ending) <-chan ending {
	passed := make(chan ending, 1)
	go func() {
		end := <-ended
		if j.speaksForTasks() && end.exitCode() == 0 { // Slurm must hear of a failure at once
			end.awaitStep = j.Step
		}
		if j.probes != nil {
			j.probes.close(end)
		}
		passed <- end
	}()
	return passed
}

// combine returns the job's result, given this node's.
func (j *slurmJob) combine(local *Result, w *watcher) *Result {
	if !w.widened && j.probes == nil {
		if j.Tasks > 1 {
			local.missed(fmt.Sprintf("this is 1 of %d tasks; to measure them all: srun shmtop run -- PROGRAM", j.Tasks))
		}
		return local
	}
	results, why := map[string]*Result{}, "srun ran inside a step; put shmtop run in the batch script"
	if j.probes != nil {
		patience := probePatience + w.grace()
		if j.speaksForTasks() && local.ExitCode == 0 {
			patience = 0
		}
		results, why = j.probes.collect(patience)
	}
	if w.widened {
		results[j.Node] = local
	} else if j.Node != "" {
		why = noJobCgroup
	}
	whole := merge(j.nodes, results, why)
	whole.Host, whole.Seconds, whole.ExitCode, whole.Signal = local.Host, local.Seconds, local.ExitCode, local.Signal
	whole.Limit, whole.OOM = cmp.Or(whole.Limit, local.Limit), cmp.Or(whole.OOM, local.OOM)
	switch {
	case w.widened:
	case local.remote == "ssh":
		whole.missed(outsideTree(local.remote))
	case local.remote == "" && j.Node == "":
		whole.missed(outsideJob(local))
	}
	return whole
}

// outsideJob describes a command that stayed on the login node, while the job's nodes were measured.
func outsideJob(local *Result) string {
	used := ""
	if local.Peak != nil {
		used = ", in " + size.Format(*local.Peak)
	}
	return fmt.Sprintf("no srun was seen: the command ran outside the job, on %s%s; use: shmtop run -- srun PROGRAM", local.Host, used)
}

// merge describes the node with the highest peak, and suggests enough for every node.
func merge(names []string, results map[string]*Result, whyMissing string) *Result {
	whole := Result{Version: resultVersion, PeakSource: sourceNone}
	for _, name := range names {
		if r := results[name]; r != nil && r.Peak != nil && (whole.Peak == nil || *r.Peak > *whole.Peak) {
			whole, whole.PeakNode = *r, name
		}
	}
	whole.Gaps, whole.Complete, whole.Exact = []string{}, true, true
	var unseen []string
	suggestible := true
	for _, name := range names {
		r := results[name]
		if r == nil {
			unseen, whole.Nodes = append(unseen, name), append(whole.Nodes, Node{Name: name})
			continue
		}
		whole.Nodes = append(whole.Nodes, Node{name, r.Peak, r.Complete})
		for _, gap := range r.Gaps {
			whole.Gaps = append(whole.Gaps, name+": "+gap)
		}
		whole.Complete, whole.Exact = whole.Complete && r.Complete, whole.Exact && r.Exact
		whole.basis, suggestible = max(whole.basis, r.basis), suggestible && r.SuggestedMem != nil
		if whole.OOM == nil {
			whole.OOM = r.OOM
		}
		if whole.Limit == nil {
			whole.Limit = r.Limit
		}
	}
	if whole.SuggestedMem = nil; suggestible {
		whole.SuggestedMem = new(suggest(whole.basis))
	}
	if len(unseen) > 0 {
		whole.missed(fmt.Sprintf("could not see %s: %s", abridge(unseen), whyMissing))
	}
	return &whole
}

func abridge(items []string) string {
	if len(items) > mostNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:mostNamed], ", "), len(items)-mostNamed)
	}
	return strings.Join(items, ", ")
}

// note is the result in a few words, for the job's comment.
func (r *Result) note() string {
	note := "peak=unknown"
	if r.Peak != nil {
		note = fmt.Sprintf("peak=%dM", (*r.Peak+size.MiB-1)/size.MiB)
	}
	if r.SuggestedMem != nil {
		note += " suggested_mem=" + *r.SuggestedMem
	}
	if !r.Complete {
		note += " incomplete"
	}
	if r.OOM != nil || r.Signal != "" || r.stoppedAtLimit() {
		note += " killed"
	}
	return note
}
