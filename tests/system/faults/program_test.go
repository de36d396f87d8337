//go:build system

package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
)

// program is what every rank of a run is told. It goes round by round: some random steps, a vote on stopping, and Shrink.
type program struct {
	Seed     uint64
	StopFile string // appears once the fault has struck
	Hasty    bool   // calls get contexts that end at random
	Quitter  int    // the rank whose own context ends, after QuitTime, or -1
	QuitTime time.Duration
}

// event is a line of a rank's output. Ranks are numbered as in the world.
type event struct {
	Kind     eventKind
	Rank     int
	Pid      int      `json:",omitempty"`
	Members  []int    `json:",omitempty"` // what Shrink gave
	Missed   []int    `json:",omitempty"` // the ranks to or from which a message failed in this round
	Failed   []int    `json:",omitempty"`
	Messages int      `json:",omitempty"` // received and checked in this round
	Errors   []string `json:",omitempty"`
}

type eventKind string

const (
	started  eventKind = "started"
	joined   eventKind = "joined"
	shrunk   eventKind = "shrunk"
	finished eventKind = "finished"
	wrong    eventKind = "wrong" // a result that no fault excuses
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
	event{Kind: started, Rank: rank, Pid: os.Getpid()}.print()
	return comm.Run(p.run)
}

func (p program) run(ctx context.Context, world *comm.Comm) error {
	event{Kind: joined, Rank: world.Rank()}.print()
	if world.Rank() == p.Quitter {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.QuitTime)
		defer cancel()
	}
	for c, number, stop := world, uint64(0), false; !stop; number++ {
		r := &round{program: p, world: world, c: c, dice: rand.New(rand.NewPCG(p.Seed, number))}
		stop = r.play(ctx)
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
	event{Kind: finished, Rank: world.Rank(), Failed: world.Failed()}.print()
	return nil
}

// round is the life of one communicator.
type round struct {
	program
	world, c *comm.Comm
	dice     *rand.Rand // falls alike on all ranks
	report   event
}

// play takes every step even after one has failed, since others may wait for this rank in the next.
func (r *round) play(ctx context.Context) (stop bool) {
	steps := []func(context.Context, *rand.Rand) error{
		r.exchange, r.exchange, r.collect, r.collective, r.collective, r.sharedWindow, r.fencedPuts, r.lockedUpdates,
	}
	for range 1 + r.dice.IntN(4) {
		step := steps[r.dice.IntN(len(steps))]
		if err := step(ctx, rand.New(rand.NewPCG(r.dice.Uint64(), 0))); err != nil {
			r.report.Errors = append(r.report.Errors, err.Error())
		}
		if ctx.Err() != nil {
			return false
		}
	}
	vote := []int{0}
	if _, err := os.Stat(r.StopFile); err == nil && r.Quitter != r.world.Rank() {
		vote[0] = 1
	}
	if err := comm.Allreduce(ctx, r.c, vote, vote, comm.Min); err != nil {
		r.report.Errors = append(r.report.Errors, "voting: "+err.Error())
		return false
	}
	return vote[0] == 1
}

// hurry returns the context for one call. In a hasty program it may end at any moment, on this rank alone.
func (r *round) hurry(ctx context.Context, oneIn int) (context.Context, context.CancelFunc) {
	if !r.Hasty || rand.IntN(oneIn) > 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, rand.N(time.Microsecond<<rand.IntN(13)))
}

// again reports whether a call was given up by haste, at either end, and so had no effect.
func (r *round) again(ctx context.Context, err error) bool {
	return r.Hasty && ctx.Err() == nil && (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, comm.ErrCut))
}

func (r *round) expect(ok bool, format string, args ...any) {
	if !ok {
		event{Kind: wrong, Rank: r.world.Rank(), Errors: []string{fmt.Sprintf(format, args...)}}.print()
	}
}
