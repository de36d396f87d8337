//go:build system

package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
)

// program holds the parameters that every rank of a run gets. The ranks run in rounds. Each round is some random steps, a
// vote on whether to stop, and a Shrink.
type program struct {
	Seed            uint64
	StopFile        string // is created once the fault has been injected
	TargetFile      string // appears when the fault waits for a rank to name its victim; see offerVictim
	Focus           focus
	CancelsAtRandom bool // calls get contexts that end at random
	Quitter         int  // the rank whose own context ends, after QuitTime, or -1
	QuitTime        time.Duration
}

// event is a line of a rank's output. Ranks are numbered as in the world.
type event struct {
	Kind    eventKind
	Rank    int
	Pid     int   `json:",omitempty"`
	Victim  int   `json:",omitempty"`
	Members []int `json:",omitempty"` // what Shrink gave
	Missed  []int `json:",omitempty"` // the ranks to or from which a message failed in this round
	// Sent has, by receiver, the tags of this round's sends that succeeded, and Received by sender those that came.
	Sent, Received map[int][]int `json:",omitempty"`
	Failed         []int         `json:",omitempty"`
	Messages       int           `json:",omitempty"` // received and checked in this round
	Timeouts       int           `json:",omitempty"` // calls in this round that were cancelled at random and then repeated
	Errors         []string      `json:",omitempty"`
}

type eventKind string

const (
	started     eventKind = "started"
	joined      eventKind = "joined"
	shrunk      eventKind = "shrunk"
	victimNamed eventKind = "victim-named" // a rank has named the victim
	computed    eventKind = "computed"     // a busy rank has ended its computing
	finished    eventKind = "finished"     // Run has succeeded
	wrong       eventKind = "wrong"        // a result that no fault excuses
)

func (e event) print() {
	line, _ := json.Marshal(e)
	fmt.Printf("%s\n", line)
}

func runRank(args []string) error {
	var p program
	if err := json.Unmarshal([]byte(args[0]), &p); err != nil {
		return err
	}
	rank, err := strconv.Atoi(os.Getenv("PMI_RANK"))
	if err != nil {
		return err
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	go computeOnSignal(signals, rank)
	event{Kind: started, Rank: rank, Pid: os.Getpid()}.print()
	var failed []int
	err = comm.Run(func(ctx context.Context, world *comm.Comm) error {
		err := p.run(ctx, world)
		failed = world.Failed()
		return err
	})
	if err == nil {
		event{Kind: finished, Rank: rank, Failed: failed}.print()
	}
	return err
}

// computeOnSignal waits for a signal, and then keeps so many goroutines busy that each waits longer than the peer timeout to
// be scheduled. They get one CPU, which leaves the other CPUs to the other runs.
func computeOnSignal(signals <-chan os.Signal, rank int) {
	const goroutines = 500
	<-signals
	runtime.GOMAXPROCS(1)
	until := time.Now().Add(shortTimeout * 3 / 2)
	var busy sync.WaitGroup
	for range goroutines {
		busy.Go(func() {
			for time.Now().Before(until) {
			}
		})
	}
	busy.Wait()
	event{Kind: computed, Rank: rank}.print()
}

func (p program) run(ctx context.Context, world *comm.Comm) error {
	event{Kind: joined, Rank: world.Rank()}.print()
	if world.Rank() == p.Quitter {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.QuitTime)
		defer cancel()
	}
	for c, number, stop := world, uint64(0), false; !stop; number++ {
		r := &round{program: p, world: world, c: c, rng: rand.New(rand.NewPCG(p.Seed, number))}
		r.report.Sent, r.report.Received = map[int][]int{}, map[int][]int{}
		stop = r.runSteps(ctx)
		next, err := c.Shrink(ctx)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		if c != world {
			_ = c.Close()
		}
		c = next
		for rank := range c.Size() {
			member, _ := c.Translate(rank, world)
			r.report.Members = append(r.report.Members, member)
		}
		r.report.Kind, r.report.Rank = shrunk, world.Rank()
		r.report.print()
		if stop {
			_ = c.Close()
		}
	}
	return nil
}

// round is one round of a program, which has a communicator of its own.
type round struct {
	program
	world, c *comm.Comm
	rng      *rand.Rand // gives the same numbers on all ranks
	mu       sync.Mutex // guards report while a step runs in several goroutines
	report   event
}

// focus narrows a program to some kinds of step, so that faults hit the rare states of those steps more often.
type focus int

const (
	onEverything focus = iota
	onMessages
	onLocks
	onWindows
	onCollectives
)

type step func(context.Context, *rand.Rand) error

func (r *round) steps() []step {
	kinds := [][]step{
		onMessages:    {r.exchange, r.exchange, r.collect, r.shift, r.passValue},
		onLocks:       {r.lockedUpdates},
		onWindows:     {r.sharedWindow, r.sharedTable, r.fencedPuts, r.postedPuts, r.columnPuts},
		onCollectives: {r.collective, r.collective, r.valueCollective, r.halo, r.subset},
	}
	kinds[onEverything] = slices.Concat(kinds...)
	return kinds[r.Focus]
}

// runSteps takes every step even after one has failed, since others may wait for this rank in the next.
func (r *round) runSteps(ctx context.Context) (stop bool) {
	steps := r.steps()
	for range 1 + r.rng.IntN(4) {
		step := steps[r.rng.IntN(len(steps))]
		if err := step(ctx, rand.New(rand.NewPCG(r.rng.Uint64(), 0))); err != nil {
			r.report.Errors = append(r.report.Errors, err.Error())
		}
		if ctx.Err() != nil {
			return false
		}
	}
	vote := []int{0}
	if exists(r.StopFile) && r.Quitter != r.world.Rank() {
		vote[0] = 1
	}
	if err := comm.Allreduce(ctx, r.c, vote, vote, comm.Min); err != nil {
		r.report.Errors = append(r.report.Errors, "voting: "+err.Error())
		return false
	}
	return vote[0] == 1
}

// maybeCancel returns the context for one call. If the program cancels at random, one in oneIn of these contexts ends early,
// on this rank alone.
func (r *round) maybeCancel(ctx context.Context, oneIn int) (context.Context, context.CancelFunc) {
	if !r.CancelsAtRandom || rand.IntN(oneIn) > 0 {
		return ctx, func() {}
	}
	if rand.IntN(3) == 0 {
		return context.WithTimeout(ctx, 0)
	}
	return context.WithTimeout(ctx, rand.N(time.Microsecond<<rand.IntN(13)))
}

// mayRetry reports whether a call failed only because of a random cancellation at either end, and so had no effect.
func (r *round) mayRetry(ctx context.Context, err error) bool {
	late, cut := errors.Is(err, context.DeadlineExceeded), errors.Is(err, comm.ErrCut)
	r.expect(!late || !cut, "a transfer that was cut passes for a call that had no effect: %v", err)
	if !r.CancelsAtRandom || ctx.Err() != nil || !late && !cut {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.report.Timeouts++
	return true
}

// retry makes the calls in order, and repeats each one for as long as it is cancelled at random.
func (r *round) retry(ctx context.Context, calls ...func(context.Context) error) error {
	for len(calls) > 0 {
		callCtx, cancel := r.maybeCancel(ctx, 2)
		err := calls[0](callCtx)
		cancel()
		if err == nil {
			calls = calls[1:]
		} else if !r.mayRetry(ctx, err) {
			return err
		}
	}
	return nil
}

// offerVictim marks a moment at which stopping the peer is a hard case, and which is too short to hit by chance. If the
// fault is waiting for such a moment, the first rank to get here names its peer as the victim, and continues once that peer
// has been stopped.
func (r *round) offerVictim(peer int) {
	if r.TargetFile == "" || peer == r.c.Rank() {
		return
	}
	claim := r.TargetFile + claimSuffix
	if err := os.Rename(r.TargetFile, claim); err != nil {
		return
	}
	event{Kind: victimNamed, Rank: r.world.Rank(), Victim: r.inWorld(peer)}.print()
	eventually(*hangTimeout, func() bool { return !exists(claim) })
}

const claimSuffix = ".claimed"

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (r *round) expect(ok bool, format string, args ...any) {
	if !ok {
		event{Kind: wrong, Rank: r.world.Rank(), Errors: []string{fmt.Sprintf(format, args...)}}.print()
	}
}
