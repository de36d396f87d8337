package messages

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
)

func TestDeathOfARankThatSentNothingIsNoticed(t *testing.T) {
	onAllLinks(t, 0, func(t *testing.T, job workload.Job) {
		for _, watch := range workload.Watches {
			workload.DetectKill(t, job.Links, watch)
		}
	})
}

// killedRelay has rank 1 killed while it relays messages of 1 MiB from rank 0 to rank 2. Ranks 0 and 2 must then be able to
// exchange a message.
var killedRelay = workload.Define("killed-relay", func(ctx context.Context, world *comm.Comm, _ none) (none, error) {
	out, in := make([]byte, size.MiB), make([]byte, size.MiB)
	var err error
	for i := 0; err == nil; i++ {
		switch world.Rank() {
		case 0:
			err = comm.Send(ctx, world, out, 1, 0)
		case 1:
			if i == 5 {
				time.AfterFunc(100*time.Microsecond, workload.Die)
			}
			_, err = comm.Sendrecv(ctx, world, out, 2, 0, in, 0, 0)
		case 2:
			_, err = comm.Recv(ctx, world, in, 1, 0)
		}
	}
	if !workload.IsDeathOf(err, 1) || !strings.Contains(err.Error(), "rank 1") {
		return none{}, err
	}
	other := 2 - world.Rank()
	out[len(out)-1] = 42
	if _, err = comm.Sendrecv(ctx, world, out, other, 0, in, other, 0); err == nil && in[len(in)-1] != 42 {
		err = errors.New("a damaged message")
	}
	return none{}, err
})

func TestKillDuringLargeTransfersSparesTheOthers(t *testing.T) {
	onAllLinks(t, 3, func(t *testing.T, job workload.Job) {
		job.KeepGoing = true
		killedRelay.Report(t, killedRelay.Start(t, job, none{}).Wait(), workload.Killed(1))
	})
}

// silence says for how long the last rank computes, or is stopped. If Stopped is forever, the rank stays stopped until it is
// evicted.
type silence struct {
	Computes, Stopped time.Duration
	Goroutines        int // how many goroutines compute
}

const forever = time.Hour

// awaitSilentRank has rank 0 wait for a message from the last rank, while that rank is silent.
var awaitSilentRank = workload.Define("await-silent-rank", func(ctx context.Context, world *comm.Comm, s silence) (none, error) {
	quiet, pid := world.Size()-1, []int{os.Getpid()}
	if err := comm.Bcast(ctx, world, pid, quiet); err != nil {
		return none{}, err
	}
	var err error
	switch world.Rank() {
	case quiet:
		var workers sync.WaitGroup
		end := time.Now().Add(s.Computes)
		for range s.Goroutines {
			workers.Go(func() { compute(time.Until(end)) })
		}
		workers.Wait()
		if _, err = comm.Recv[byte](ctx, world, nil, 0, 0); err == nil {
			err = comm.Send[byte](ctx, world, nil, 0, 0)
		}
	case 0:
		resume := func() { _ = syscall.Kill(pid[0], syscall.SIGCONT) }
		if s.Stopped > 0 {
			_ = syscall.Kill(pid[0], syscall.SIGSTOP)
			workload.AwaitStop(pid[0])
			time.AfterFunc(s.Stopped, resume)
		}
		_, err = comm.Sendrecv[byte](ctx, world, nil, quiet, 0, nil, quiet, 0)
		if s.Stopped == forever && workload.IsDeathOf(err, quiet) {
			fmt.Println("found dead:", err)
			resume()
			return none{}, nil
		}
	}
	return none{}, err
})

// resumeAfter waits until a job has printed text, and then resumes the stopped rank whose pid starts the job's output.
// It returns the job's result.
func resumeAfter(t *testing.T, job *harness.Process, text string) harness.Result {
	t.Helper()
	var pid int
	_, err := fmt.Sscan(job.AwaitOutput(text, 1), &pid)
	harness.Check(t, err)
	harness.Check(t, syscall.Kill(pid, syscall.SIGCONT))
	return job.Wait()
}

func withTimeout(job workload.Job, timeout time.Duration) workload.Job {
	job.Env = []string{fmt.Sprint(jobenv.PeerTimeout, "=", timeout)}
	return job
}

func TestBrieflyStoppedRankIsNotDead(t *testing.T) {
	onAllLinks(t, 3, func(t *testing.T, job workload.Job) {
		awaitSilentRank.Run(t, withTimeout(job, 3*time.Second), silence{Stopped: time.Second})
	})
}

func TestRankThatComputesPastTheTimeoutIsNotDead(t *testing.T) {
	onAllLinks(t, 3, func(t *testing.T, job workload.Job) {
		job = withTimeout(job, 2*time.Second)
		job.Env = append(job.Env, "GOMAXPROCS=1")
		goroutines := 2000 // so many that each waits longer than the peer timeout to be scheduled
		if race.Enabled {  // under the race detector an ordinary goroutine answers liveness probes, and would starve too
			goroutines = 1
		}
		awaitSilentRank.Run(t, job, silence{Goroutines: goroutines, Computes: 4500 * time.Millisecond})
	})
}

func TestStoppedRankIsEvictedOnlyByOtherNodes(t *testing.T) {
	onAllLinks(t, 3, func(t *testing.T, job workload.Job) {
		job = withTimeout(job, 2*time.Second)
		if job.Links == workload.Shm { // within a node the kernel reports deaths, and no timeout applies
			awaitSilentRank.Run(t, job, silence{Stopped: 4 * time.Second})
			return
		}
		// Once resumed, the evicted rank must fail rather than hang, and no other rank may fail with it.
		job.KeepGoing = true
		got := awaitSilentRank.Start(t, job, silence{Stopped: forever}).Wait()
		if !strings.Contains(got.Stdout, "found dead: ") || strings.Count(got.Stderr, "launch: ") != 1 ||
			!strings.Contains(got.Stderr, "launch: rank 2 ") {
			t.Errorf("%+v", got)
		}
	})
}

// recoverAndFinish shrinks the world after a death, finalizes, and says so.
func recoverAndFinish(ctx context.Context, world *comm.Comm) (none, error) {
	for len(world.Failed()) == 0 {
		time.Sleep(time.Millisecond)
	}
	survivors, err := world.Shrink(ctx)
	if finalizeErr := world.Finalize(ctx); err != nil || finalizeErr != nil {
		fmt.Printf("rank %d evicted: %v %v\n", world.Rank(), errors.Is(err, comm.ErrEvicted), errors.Is(finalizeErr, comm.ErrEvicted))
		return none{}, errors.Join(err, finalizeErr)
	}
	fmt.Printf("rank %d finished among %d\n", world.Rank(), survivors.Size())
	return none{}, nil
}

// stopInTransfer stops rank 0 in the middle of a large message from rank 1. The message blocks the connection, so no
// eviction notice can reach rank 0 on it.
var stopInTransfer = workload.Define("stop-in-transfer", func(ctx context.Context, world *comm.Comm, _ none) (none, error) {
	long := make([]byte, 64*size.MiB)
	if world.Rank() == 1 {
		comm.Isend(world, long, 0, 0)
		return recoverAndFinish(ctx, world)
	}
	fmt.Println(os.Getpid(), "stops")
	if _, err := comm.Probe[byte](ctx, world, 1, 0); err != nil {
		return none{}, err
	}
	comm.Irecv(world, long, 1, 0)
	_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	return recoverAndFinish(ctx, world)
})

func TestRankThatResumesAfterTheOthersHaveFinishedIsEvicted(t *testing.T) {
	t.Parallel()
	job := withTimeout(workload.Job{Links: workload.TCP, Ranks: 2, KeepGoing: true}, 2*time.Second)
	p := stopInTransfer.Start(t, job, none{})
	got := resumeAfter(t, p, "rank 1 finished among 1")
	if got.Code == 0 || !strings.Contains(got.Stdout, "rank 0 evicted: true true") {
		t.Errorf("%+v", got)
	}
}

// stopBeforeFinalize stops rank 0 just before Finalize. When rank 0 resumes, rank 1's message for Finalize has already
// arrived.
var stopBeforeFinalize = workload.Define("stop-before-finalize", func(ctx context.Context, world *comm.Comm, _ none) (none, error) {
	if err := world.Barrier(ctx); err != nil {
		return none{}, err
	}
	if world.Rank() == 0 {
		fmt.Println(os.Getpid(), "stops")
		runtime.GOMAXPROCS(1) // so this goroutine is the first to run afterwards
		runtime.LockOSThread()
		_ = syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.SIGSTOP)
	}
	err := world.Finalize(ctx)
	fmt.Printf("rank %d has ended, evicted: %v\n", world.Rank(), errors.Is(err, comm.ErrEvicted))
	return none{}, err
})

func TestAnEvictedRankCannotFinalizeOnMessagesThatHadArrived(t *testing.T) {
	t.Parallel()
	job := withTimeout(workload.Job{Links: workload.TCP, Ranks: 2, KeepGoing: true}, 2*time.Second)
	var jobs []*harness.Process
	for range 4 { // in a single job, the rank may see its eviction notice first by chance
		jobs = append(jobs, stopBeforeFinalize.Start(t, job, none{}))
	}
	for _, p := range jobs {
		got := resumeAfter(t, p, "rank 1 has ended, evicted: false")
		if got.Code == 0 || !strings.Contains(got.Stdout, "rank 0 has ended, evicted: true") {
			t.Errorf("%+v", got)
		}
	}
}

// breakOneConnection has rank 1 break one of its connections while all are full of data.
var breakOneConnection = workload.Define("break-one-connection", func(ctx context.Context, world *comm.Comm, _ none) (none, error) {
	send, recv := make([]byte, world.Size()*size.MiB), make([]byte, world.Size()*size.MiB)
	for step := 0; comm.Alltoall(ctx, world, send, recv) == nil; step++ {
		if step == 1 && world.Rank() == 1 {
			time.AfterFunc(time.Millisecond, breakAConnection)
		}
	}
	return recoverAndFinish(ctx, world)
})

func breakAConnection() {
	for fd := 100; fd > 0; fd-- {
		peer, _ := syscall.Getpeername(fd)
		if _, tcp := peer.(*syscall.SockaddrInet4); tcp {
			_ = syscall.Shutdown(fd, syscall.SHUT_RDWR)
			return
		}
	}
}

func TestABrokenConnectionCostsOneRank(t *testing.T) {
	t.Parallel()
	for _, ranks := range []int{2, 6} {
		got := breakOneConnection.Start(t, workload.Job{Links: workload.TCP, Ranks: ranks, KeepGoing: true}, none{}).Wait()
		if strings.Count(got.Stdout, fmt.Sprint("finished among ", ranks-1)) != ranks-1 || strings.Count(got.Stdout, "evicted: true true") != 1 {
			t.Errorf("%+v", got)
		}
	}
}

// descriptorLimit is a rank and the RLIMIT_NOFILE that it gets.
type descriptorLimit struct{ Rank, Limit int }

// exhaustDescriptors leaves a rank at most one free descriptor, that of standard input, where a connection needs two for a moment.
// Ranks 0 and 4 then connect to rank 2 for the first time. One of them might succeed, because a thread that is blocked in accept
// has reserved a descriptor beforehand, but not both.
var exhaustDescriptors = workload.Define("exhaust-descriptors", func(ctx context.Context, world *comm.Comm, short descriptorLimit) (none, error) {
	if world.Rank() == short.Rank {
		limit := uint64(short.Limit)
		if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit, Max: limit}); err != nil {
			return none{}, err
		}
		_ = syscall.Close(syscall.Stdin)
	}
	// Rank 2 tells ranks 0 and 4 that it is ready by way of their neighbours, because those connections exist in any job.
	if previous, receives := map[int]int{0: 1, 1: 2, 3: 2, 4: 3}[world.Rank()]; receives {
		_, _ = comm.Recv[byte](ctx, world, nil, previous, 0)
	}
	for _, next := range [][]int{{2}, {0}, {1, 3}, {4}, {2}}[world.Rank()] {
		comm.Isend[byte](world, nil, next, 0)
	}
	return recoverAndFinish(ctx, world)
})

func TestRankWithoutDescriptorsIsEvictedAndNobodyHangs(t *testing.T) {
	t.Parallel()
	job := withTimeout(workload.Job{Links: workload.TCP, Ranks: 5, KeepGoing: true}, 2*time.Second)
	jobs := map[descriptorLimit]*harness.Process{}
	for _, short := range []descriptorLimit{{0, 1}, {2, 1}, {2, 0}} {
		jobs[short] = exhaustDescriptors.Start(t, job, short)
	}
	for short, p := range jobs {
		if got := p.Wait(); strings.Count(got.Stdout, "finished among 4") != 4 || !strings.Contains(got.Stdout, fmt.Sprint("rank ", short.Rank, " evicted: true")) {
			t.Errorf("%+v: %+v", short, got)
		}
	}
}

// leaveEarly has rank 1 leave in the way that args name, while the others are in a barrier.
func leaveEarly(args []string) error {
	ctx := context.Background()
	world, err := comm.Init(ctx)
	if err != nil {
		return err
	}
	if args[0] == "panic-past-closure" {
		defer func() { _ = world.Finalize(ctx) }() // cannot see the panic, so it waits for the other ranks
	} else {
		defer world.Finalize(ctx) //nolint:errcheck // only a Finalize that is deferred directly sees a panic
	}
	if world.Rank() == 1 {
		switch args[0] {
		case "panic", "panic-past-closure":
			panic("out of luck")
		case "abort":
			world.Abort(errors.New("out of luck"))
		}
		syscall.Exit(0)
	}
	if args[0] == "abort" { // nothing but launch can end these ranks
		time.Sleep(forever)
	}
	return world.Barrier(ctx)
}

func TestRankThatLeavesWithoutFinalizingEndsTheJobAndIsNamed(t *testing.T) {
	onAllLinks(t, 4, func(t *testing.T, job workload.Job) {
		for how, wanted := range map[string][]string{
			"panic":              {"panic: out of luck", "launch: rank 1 exited with status 2\n"},
			"panic-past-closure": {"panic: out of luck"},
			"exit":               {"launch: rank 1 exited with status 0 without finalizing\n"},
			"abort":              {`launch: rank 1 aborted the job with code 1: "out of luck"` + "\n"},
		} {
			job.KeepGoing = how == "abort"
			got := job.Start(t, harness.Program("leave-early", how)).Wait()
			for _, want := range wanted {
				if got.Code == 0 || !strings.Contains(got.Stderr, want) {
					t.Errorf("%s: no %q in %+v", how, want, got)
				}
			}
		}
	})
}
