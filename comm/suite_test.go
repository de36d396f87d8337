package comm_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
)

// Message lengths in int64s. A short message uses the eager protocol. A long one uses the rendezvous protocol, and many frames.
const short, long = 3, 33_001

const tinyBudget = 2048

// hang is the timeout of a job. It is long, because it only has to catch a deadlock.
const hang = 2 * time.Minute

// setting is one of the ways in which the conformance suite runs a job.
type setting struct {
	links  string // "shm", "tcp", "mixed", or "shuffled": mixed, with a node's ranks not consecutive
	budget int64
}

// settings returns each kind of link with each of the receive budgets.
func settings(budgets ...int64) []setting {
	var all []setting
	for _, links := range []string{"shm", "tcp", "mixed", "shuffled"} {
		for _, budget := range budgets {
			all = append(all, setting{links, budget})
		}
	}
	return all
}

// conform runs a program in every setting.
func conform(t *testing.T, ranks int, program func(*rank)) {
	t.Helper()
	t.Parallel()
	runIn(t, settings(comm.DefaultRecvBudget, tinyBudget, 0), ranks, program)
}

// runIn runs a program in each of the settings. The jobs run concurrently, because many of them mostly wait for a death to
// be noticed.
func runIn(t *testing.T, all []setting, ranks int, program func(*rank)) {
	t.Helper()
	var jobs sync.WaitGroup
	for _, s := range all {
		jobs.Go(func() {
			t.Run(fmt.Sprintf("%s,budget=%d,ranks=%d", s.links, s.budget, ranks), func(t *testing.T) { s.run(t, ranks, program) })
		})
	}
	jobs.Wait()
}

func (s setting) run(t *testing.T, ranks int, program func(*rank)) {
	t.Helper()
	job := commtest.Job{Ranks: ranks, Nodes: min(ranks, max(2, ranks/2)), Timeout: hang, Options: []comm.Option{comm.WithRecvBudget(s.budget)}}
	// Small jobs in two of the settings wait as ranks in separate processes do. Larger jobs would take seconds that way,
	// because a rank that polls keeps the other ranks' goroutines from running.
	if ranks <= 3 && s.budget == comm.DefaultRecvBudget && (s.links == "shm" || s.links == "tcp") {
		job.Options = append(job.Options, comm.WithInProcess(false))
	}
	switch s.links {
	case "shm":
		job.Nodes = 1
	case "tcp":
		job.Nodes = ranks
	}
	var shared sync.Map
	errs := job.Errors(t.Context(), func(ctx context.Context, world *comm.Comm) error {
		r := &rank{Comm: world, world: world, ctx: ctx, setting: s, shared: &shared}
		if s.links == "shuffled" {
			r.Comm = r.made(world.Split(ctx, 0, world.Rank()%2))
		}
		r.sendPolicy = r.SetSendPolicy(s.budget != tinyBudget) // so that the suite does not depend on the machine
		r.meet("start")
		program(r)
		return nil
	})
	for rank, err := range errs {
		if err != nil && !errors.Is(err, errDied) {
			t.Errorf("rank %d of the world: %v", rank, err)
		}
	}
}

// rank is a program's view of a job. A check that fails panics, which fails the rank with its stack.
type rank struct {
	*comm.Comm
	setting
	sendPolicy *comm.SendPolicy
	world      *comm.Comm
	ctx        context.Context
	shared     *sync.Map // events and values that the ranks share without going through the library
}

var errDied = errors.New("the test lets this rank die")

func (r *rank) die() { panic(errDied) }

// event returns the channel that post closes for a key.
func (r *rank) event(key ...any) chan struct{} {
	found, _ := r.shared.LoadOrStore(fmt.Sprintln(key...), make(chan struct{}))
	return found.(chan struct{})
}

// post tells the other ranks, without a message, that the event with this key has happened. await waits for that.
func (r *rank) post(key ...any) { close(r.event(key...)) }

func (r *rank) await(key ...any) {
	select {
	case <-r.event(key...):
	case <-r.ctx.Done():
		r.check(false, "nobody posted %v", key)
	}
}

// meet is a barrier that sends no message. It includes the given ranks, or by default all ranks.
func (r *rank) meet(name string, ranks ...int) {
	r.post(name, r.Rank())
	for rank := range r.Size() {
		if ranks == nil || slices.Contains(ranks, rank) {
			r.await(name, rank)
		}
	}
}

func (r *rank) until(what string, holds func() bool) {
	for !holds() {
		r.check(r.ctx.Err() == nil, "never: %s", what)
		time.Sleep(time.Millisecond)
	}
}

func (r *rank) awaitFailed(ranks ...int) {
	r.until(fmt.Sprint("the failed ranks are ", ranks), func() bool { return slices.Equal(r.Failed(), ranks) })
}

// soon returns a context that ends after a delay.
func (r *rank) soon(delay time.Duration) context.Context {
	ctx, cancel := context.WithCancel(r.ctx)
	if delay == 0 {
		cancel()
	}
	time.AfterFunc(delay, cancel)
	return ctx
}

// inGoroutines runs part in n goroutines at once. If a check fails in one of them, the rank fails.
func (r *rank) inGoroutines(n int, part func(i int)) {
	failures := make([]any, n)
	var parts sync.WaitGroup
	for i := range n {
		parts.Go(func() {
			defer func() { failures[i] = recover() }()
			part(i)
		})
	}
	parts.Wait()
	for i, failure := range failures {
		r.check(failure == nil, "goroutine %d: %v", i, failure)
	}
}

func (r *rank) check(ok bool, format string, args ...any) {
	if !ok {
		panic(fmt.Sprintf("as rank %d: ", r.Rank()) + fmt.Sprintf(format, args...))
	}
}

func (r *rank) must(err error) { r.check(err == nil, "%v", err) }

func (r *rank) is(err, want error) { r.check(errors.Is(err, want), "got %v; want %v", err, want) }

func (r *rank) got(status comm.Status, err error) comm.Status {
	r.must(err)
	return status
}

func (r *rank) made(c *comm.Comm, err error) *comm.Comm {
	r.must(err)
	return c
}

// blames checks that err is a RankFailedError for the dead rank.
func (r *rank) blames(err error, dead int) {
	r.check(as[*comm.RankFailedError](r, err).Rank == dead, "got %v; want the failure of rank %d", err, dead)
}

func (r *rank) next() int     { return (r.Rank() + 1) % r.Size() }
func (r *rank) previous() int { return (r.Rank() + r.Size() - 1) % r.Size() }

func (r *rank) send(data []int64, dst, tag int) { r.must(comm.Send(r.ctx, r.Comm, data, dst, tag)) }

// expect receives a message, which must hold want.
func (r *rank) expect(want []int64, src, tag int) comm.Status {
	buf := make([]int64, len(want)+1)
	status := r.got(comm.Recv(r.ctx, r.Comm, buf, src, tag))
	same(r, buf[:status.Count], want, "the message from ", status.Source)
	return status
}

// works checks that a collective still succeeds on c, and that all ranks agree on the members of c.
func (r *rank) works(c *comm.Comm) {
	all, want := make([]int, c.Size()), make([]int, c.Size())
	r.must(comm.Allgather(r.ctx, c, []int{r.world.Rank()}, all))
	for rank := range want {
		want[rank], _ = c.Translate(rank, r.world)
	}
	same(r, all, want, "the ranks")
}

// as checks that err has the type E, and returns it as an E.
func as[E error](r *rank, err error) E {
	found, ok := errors.AsType[E](err)
	r.check(ok, "got %v; want a %T", err, found)
	return found
}

// same checks that two slices are equal. The arguments in what describe the slices in the failure message.
func same[T comparable](r *rank, got, want []T, what ...any) {
	if slices.Equal(got, want) {
		return
	}
	r.check(len(got) == len(want), "%s: %d elements; want %d", fmt.Sprint(what...), len(got), len(want))
	for i := range got {
		r.check(got[i] == want[i], "%s: element %d of %d is %v; want %v", fmt.Sprint(what...), i, len(got), got[i], want[i])
	}
}

func errorOf[T any](_ T, err error) error { return err }

// pattern returns data that tell both their seed and their position.
//
//go:norace
func pattern(seed, length int) []int64 {
	data := make([]int64, length)
	for i := range data {
		data[i] = int64(seed+1)<<32 + int64(i)
	}
	return data
}
