// Package recorder measures every Slurm job on a node from outside, and saves a record of each.
//
// One goroutine, that of [Recorder.Run], owns all state. It lists Slurm's cgroups (discover.go), and reads each job's cgroup into
// a [peak.Tracker] (jobcgroup.go) as often as its share of a CPU allows (poll.go, budget.go). It counts OOM kills (kills.go) and keeps what
// grew before them (growth.go). A run of a job may have several cgroups in turn, and may outlive the recorder (run.go, runs.go).
//
// Whatever can block has a goroutine of its own: reading a job's processes (sample.go), asking the controller (controller.go) and
// writing to the store (saver.go).
package recorder

import (
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/leftovers"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/oom"
)

// Options says what a recorder reads, and where it saves.
type Options struct {
	// Store is nil if the jobs are measured only for the metrics.
	Store *record.Store
	// Keep is the age at which records are removed, or 0 to keep them.
	Keep time.Duration
	// ProcRoot and CgroupRoot are as in an accounting.Collector.
	ProcRoot, CgroupRoot string
	// CgroupsOnly leaves the processes' mappings unread, so records do not say what a peak is made of.
	CgroupsOnly bool
	Log         io.Writer
}

// Recorder measures the Slurm jobs of one host.
type Recorder struct {
	options Options
	host    string
	saver   *saver // nil without a store
	// controller, samples and saver hand their results to the goroutine of Run through events.
	controller *controller
	events     chan func()

	// mutex guards the fields below against Status. The goroutine of Run holds it except while it sleeps.
	mutex     sync.Mutex
	finder    finder
	cgroups   map[string]*jobCgroup // by directory
	runs      runs
	leftovers leftovers.Node
	samples   sampleQueue
	polls     budget
	// node is this host's name in Slurm, for the cgroups whose path has none. It is empty until a job has had a task.
	node string
	// tally counts the OOM kills on cgroup v1, from the first job on. oomKills is the total of all jobs.
	tally    *oom.Tally
	oomKills int64
	// loaded says that the records which an earlier recorder left unfinished have been read.
	loaded                       bool
	began, nextCharges, nextSave time.Time
}

// New returns a recorder. It fails if there is no memory cgroup, or if the store's directory is unfit for records.
func New(options Options) (*Recorder, error) {
	root, err := (&cgroup.Hierarchy{ProcRoot: options.ProcRoot, CgroupRoot: options.CgroupRoot}).Group("/")
	if err != nil {
		return nil, fmt.Errorf("finding Slurm's jobs: %w", err)
	}
	host, err := os.Hostname()
	if err != nil {
		return nil, fmt.Errorf("reading the host name: %w", err)
	}
	r := &Recorder{
		options: options, host: host, events: make(chan func()), finder: newFinder(root), cgroups: map[string]*jobCgroup{},
		polls: newBudget(pollShare), samples: sampleQueue{budget: newBudget(sampleShare)}, loaded: options.Store == nil,
	}
	r.controller = newController(r.log)
	if options.Store == nil {
		return r, nil
	}
	options.Store.Skipped = func(err error) { r.log("skipped %v", err) }
	r.saver = newSaver(options.Store.Save, r.log)
	return r, checkStore(options.Store)
}

func (r *Recorder) log(format string, arguments ...any) {
	fmt.Fprintln(r.options.Log, "shmtop:", show.Text(fmt.Sprintf(format, arguments...)))
}

// post makes the goroutine of Run call event, unless ctx ends first.
func (r *Recorder) post(ctx context.Context, event func()) {
	select {
	case r.events <- event:
	case <-ctx.Done():
	}
}

// Run measures until ctx is done, and then saves every run as it stands.
func (r *Recorder) Run(ctx context.Context) {
	r.began = time.Now()
	go r.controller.run(ctx, func(a answer) { r.post(ctx, func() { r.runs.describe(a) }) })
	if r.saver != nil {
		go r.loadAndSave(ctx)
		go r.expire(ctx)
		go r.checkSlurmSettings(ctx)
	}
	timer := time.NewTimer(0)
	for {
		select {
		case <-timer.C:
			timer.Reset(r.step(ctx))
		case event := <-r.events:
			r.mutex.Lock()
			event()
			r.mutex.Unlock()
		case <-ctx.Done():
			r.stop()
			return
		}
	}
}

// checkSlurmSettings logs why nothing will be recorded, if that is so.
func (r *Recorder) checkSlurmSettings(ctx context.Context) {
	if slurm.LacksMemoryCgroups(ctx, r.finder.root.Version) {
		r.log("no job will be recorded, because Slurm gives jobs no memory cgroup: set JobAcctGatherType=jobacct_gather/cgroup, " +
			"or TaskPlugin=task/cgroup and ConstrainRAMSpace=yes")
	}
}

// step takes the readings that are due, and returns the time until the next step.
func (r *Recorder) step(ctx context.Context) time.Duration {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	runtime.LockOSThread() // costs are measured as this thread's CPU time
	defer runtime.UnlockOSThread()
	now := time.Now()
	r.polls.refill(now)
	if r.finder.isDue(now) {
		r.discover(now)
		r.leftovers.Poll()
	}
	pause := r.readCharges(now)
	r.pollDue(now)
	r.sampleNext(ctx, now)
	if !now.Before(r.nextSave) {
		r.nextSave = now.Add(saveCheckInterval)
		r.joinReady(now, false)
		r.saveDue(now, false)
	}
	return pause
}

func threadTime() time.Duration { return sampler.CPUTime(unix.CLOCK_THREAD_CPUTIME_ID) }

// stop saves the latest figures. The records of running jobs stay unfinished, for the next recorder to continue.
func (r *Recorder) stop() {
	r.mutex.Lock()
	now := time.Now()
	for _, c := range r.cgroups {
		c.poll(now)
	}
	r.joinReady(now, true)
	r.saveDue(now, true)
	r.mutex.Unlock()
	if r.saver != nil {
		r.saver.flush(stopTimeout)
	}
}
