//go:build system

// Package faults is the fault-injection campaign. It runs random programs, and injects a fault into each at a random moment.
// A seed determines the program, the job and the fault, but not how the processes interleave.
package faults

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/internal/hosts"
)

var (
	runs        = flag.Int("runs", len(faults), "the number of runs")
	firstSeed   = flag.Int("seed", 0, "the seed of the first run; the others count up from it")
	atOnce      = flag.Int("at-once", 4, "how many runs go on at a time")
	hangTimeout = flag.Duration("hang-timeout", time.Minute, "the time after which a job counts as hung")
)

func TestMain(m *testing.M) { harness.Main(m, harness.Programs{"rank": runRank}) }

func TestCampaign(t *testing.T) {
	harness.Binary(t, "cmd/launch")
	var (
		workers            sync.WaitGroup
		mu                 sync.Mutex
		runsByFault        = map[string]int{}
		messages, timeouts int
	)
	seeds := make(chan int)
	for range *atOnce {
		workers.Go(func() {
			for seed := range seeds {
				f := faults[seed%len(faults)]
				t.Run(fmt.Sprint(f.name, "/", seed), func(t *testing.T) {
					rounds := newRun(t, seed, f).perform()
					mu.Lock()
					defer mu.Unlock()
					runsByFault[f.name]++
					for _, e := range rounds {
						messages += e.Messages
						timeouts += e.Timeouts
					}
				})
			}
		})
	}
	for i := range *runs {
		seeds <- *firstSeed + i
	}
	close(seeds)
	workers.Wait()
	for _, name := range slices.Sorted(maps.Keys(runsByFault)) {
		t.Logf("%4d %s", runsByFault[name], name)
	}
	t.Logf("%d messages checked, %d calls timed out", messages, timeouts)
	if len(runsByFault) == len(faults) && (messages == 0 || timeouts == 0) {
		t.Error("every fault has run, but no message was checked or no call timed out")
	}
}

// run is one job and its fault.
type run struct {
	t           *testing.T
	rng         *rand.Rand
	fault       fault
	allowedLoss allowedLoss // starts as the fault's, and is raised if an outage lasts longer than planned
	program     program

	size, nodes, perHost int
	budget               int
	peerTimeout          time.Duration
	victim               int
	lost                 map[int]bool // the ranks that the fault has ended

	cluster  *hosts.Cluster // nil if the nodes are simulated
	scratch  string         // the job's TMPDIR, and without a cluster its /dev/shm
	launcher *harness.Process
	ranks    []process
	watched  []process
}

func newRun(t *testing.T, seed int, f fault) *run {
	rng := rand.New(rand.NewPCG(uint64(seed), 1<<63))
	budgets := []int{0, 0, size.KiB, 16 * size.KiB, 256 * size.KiB, 16 * size.MiB}
	r := &run{
		t: t, rng: rng, fault: f, allowedLoss: f.allowedLoss, scratch: t.TempDir(), lost: map[int]bool{},
		program: program{Seed: uint64(seed), StopFile: filepath.Join(t.TempDir(), "stop"), Quitter: -1},
		size:    3 + rng.IntN(4), budget: budgets[rng.IntN(len(budgets))], peerTimeout: 10 * *hangTimeout,
	}
	r.nodes = []int{1, 2, r.size}[rng.IntN(3)]
	if f.hosts {
		r.nodes, r.perHost = 2+rng.IntN(2), 1+rng.IntN(2)
		r.size = r.nodes * r.perHost
		r.cluster = hosts.New(t, r.nodes)
	}
	r.victim = rng.IntN(r.size)
	focuses := []focus{onEverything, onEverything, onEverything, onMessages, onMessages, onLocks, onLocks, onWindows, onCollectives}
	r.program.Focus = focuses[rng.IntN(len(focuses))]
	if f.prepare != nil {
		f.prepare(r)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%d ranks on %d nodes, budget %d, victim %d, lost %v. To replay: make fault-campaign SEED=%d RUNS=1",
				r.size, r.nodes, r.budget, r.victim, r.lost, seed)
		}
	})
	return r
}

func (r *run) upTo(longest time.Duration) time.Duration {
	return time.Duration(r.rng.Int64N(int64(longest)))
}

// perform runs the job, injects the fault and verifies the outcome. It returns the ranks' reports of their rounds.
func (r *run) perform() []event {
	r.start()
	delay := r.upTo(longestDelay >> r.rng.IntN(6))
	if r.fault.joining {
		delay /= 10
	} else {
		rounds := r.rng.IntN(4)
		r.await("the job is under way", func() bool { return len(r.events(joined)) == r.size && len(r.events(shrunk)) >= rounds*r.size })
	}
	time.Sleep(delay)
	if r.fault.inject != nil {
		r.fault.inject(r)
	}
	harness.Check(r.t, os.WriteFile(r.program.StopFile, nil, 0o600))
	r.await("the job's processes have ended", func() bool { return !slices.ContainsFunc(r.watched, process.running) })
	result := r.launcher.Wait()
	if r.cluster != nil {
		r.cluster.AwaitIdle(r.t)
	}
	if left, err := os.ReadDir(r.scratch); err != nil || len(left) > 0 {
		r.t.Errorf("files are left behind: %v %v", left, err)
	}
	r.verify(result)
	if r.t.Failed() {
		r.t.Logf("%s%s", result.Stdout, result.Stderr)
	}
	return r.events(shrunk)
}

func (r *run) start() {
	argument, err := json.Marshal(r.program)
	harness.Check(r.t, err)
	launch := func(flags ...string) []string {
		return harness.Launch(r.t, r.size, harness.Program("rank", string(argument)), append(flags, "--keep-going")...)
	}
	var command []string
	if r.cluster != nil {
		command = r.cluster.Head.Command(launch("--hosts", r.cluster.Names(), "--ssh", r.cluster.SSH, "--env", "TMPDIR")...)
	} else {
		command = append([]string{"unshare", "--mount", "sh", "-c", `mount -n --bind "$TMPDIR" /dev/shm && exec "$@"`, "sh"},
			launch("--simulate-nodes", strconv.Itoa(r.nodes))...)
	}
	r.launcher = harness.Start(r.t, command, "TMPDIR="+r.scratch,
		fmt.Sprint(jobenv.RecvBudget, "=", r.budget), fmt.Sprint(jobenv.PeerTimeout, "=", r.peerTimeout))
	r.watch(r.launcher.Pid)
	r.await("all have started", func() bool { return len(r.events(started)) == r.size })
	r.ranks = make([]process, r.size)
	for _, e := range r.events(started) {
		r.ranks[e.Rank] = r.watch(e.Pid)
	}
	for _, rank := range r.ranks {
		if agent := rank.parent(); agent != 0 { // a rank that quits may have ended by now
			if reaper := r.watch(agent).parent(); reaper != 0 {
				r.watch(reaper)
			}
		}
	}
}

// events returns what the ranks have printed so far, of one kind.
func (r *run) events(kind eventKind) []event {
	var events []event
	prefix := fmt.Sprintf(`{"Kind":%q`, kind)
	for line := range strings.Lines(r.launcher.Stdout()) {
		var e event
		if strings.HasPrefix(line, prefix) && json.Unmarshal([]byte(line), &e) == nil {
			events = append(events, e)
		}
	}
	return events
}
