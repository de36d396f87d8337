package hangs

import (
	"encoding/json"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/diagnosis"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

type job struct {
	*harness.Process
	t *testing.T
}

func start(t *testing.T, ranks int, budget string, program []string, flags ...string) job {
	j := job{harness.Start(t, harness.Launch(t, ranks, program, flags...), "ONECOPY_RECV_BUDGET="+budget), t}
	j.AwaitOutput("joined", ranks)
	return j
}

func (j job) shmtop(args ...string) string {
	return harness.Succeed(j.t, append([]string{harness.Binary(j.t, "cmd/shmtop"), "--pid", strconv.Itoa(j.Pid)}, args...)).Stdout
}

func (j job) runs() []diagnosis.Run {
	var report struct{ Jobs []diagnosis.Run }
	if err := json.Unmarshal([]byte(j.shmtop("ranks", "--json")), &report); err != nil {
		j.t.Fatal(err)
	}
	return report.Jobs
}

// await returns the job's diagnosis once it has reached a state.
func (j job) await(what string, reached func(diagnosis.Run) bool) diagnosis.Run {
	var runs []diagnosis.Run
	harness.Eventually(j.t, what, func() bool {
		time.Sleep(100 * time.Millisecond) // leaves the CPUs to the jobs
		runs = j.runs()
		return len(runs) == 1 && reached(runs[0])
	})
	return runs[0]
}

func (j job) awaitFinding(text string) diagnosis.Run {
	return j.await(text, func(run diagnosis.Run) bool { return strings.Contains(strings.Join(run.Findings, "\n"), text) })
}

func TestHangsAreExplained(t *testing.T) {
	t.Parallel()
	oddOne := []string{"ranks 0,2-3  in Barrier", "Rank 1 is the odd one out: in Recv from rank 0, tag 7"}
	var running sync.WaitGroup // the jobs mostly wait, so all run at once, whatever the number of CPUs
	defer running.Wait()
	for name, c := range map[string]struct {
		ranks, nodes         int
		budget, program, arg string
		want                 []string
	}{
		"large sends": {2, 1, "16M", "send-first", "1048576", []string{
			"rank 0 is in Send of 1 MiB to rank 1, tag 5; rank 1 is in Send of 1 MiB to rank 0, tag 5", "use Sendrecv"}},
		"small sends with no budget": {2, 1, "0", "send-first", "8", []string{
			"rank 0 is in Send of 8 B to rank 1, tag 5; rank 1 is in Send of 8 B to rank 0, tag 5", "use Sendrecv"}},
		"a column on the wrong tag": {2, 1, "16M", "wrong-column-tag", "16384", []string{
			"rank 0 is in SendSubarray of 128 KiB to rank 1, tag 5; rank 1 is in RecvSubarray from rank 0, tag 6", "check the tag"}},
		"values": {3, 1, "0", "value-cycle", "5", []string{
			"rank 0 is in SendValue of", "rank 1 is in RecvValue from rank 2, tag 5; rank 2 is in BcastValue"}},
		"a full budget": {2, 1, "64K", "last-first", "1", []string{
			"Send of 64 B to rank 1, tag 1; rank 1 is in Recv from rank 0, tag 2", "rank 1's budget of 64 KiB", "ONECOPY_RECV_BUDGET"}},
		"a skipped halo exchange": {2, 1, "16M", "skip-exchange", "1", []string{
			"rank 0 is in Halo.Exchange on communicator", "rank 1 is in Barrier", "the same collectives in the same order"}},
		"half a subset":           {2, 1, "16M", "half-subset", "3", []string{"rank 0 is in Subset with rank 1; rank 1 is in ProbeAny from rank 0, tag 3"}},
		"an odd one":              {4, 1, "16M", "odd-one", "1", oddOne},
		"an odd one on two nodes": {4, 2, "16M", "odd-one", "1", oddOne},
		"requests":                {2, 1, "16M", "open-barrier", "1", []string{"rank 0 is in Ibarrier", "rank 1 is in Recv from rank 0, tag 7"}},
	} {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				j := start(t, c.ranks, c.budget, harness.Program(c.program, c.arg), "--simulate-nodes", strconv.Itoa(c.nodes))
				j.await("all ranks are deadlocked", func(run diagnosis.Run) bool { return len(run.Deadlocked) == c.ranks })
				harness.WantText(t, j.shmtop("ranks"), c.want...)
				if metrics := j.shmtop("--format", "prometheus"); strings.Count(metrics, `state="waiting"} 1`) != c.ranks {
					t.Errorf("not all ranks wait in the metrics:\n%s", metrics)
				}
			})
		})
	}
}

func TestTwoProgramsInOneJobStayApart(t *testing.T) {
	t.Parallel()
	twice := append([]string{"sh", "-c", `"$@" & "$@"`, "sh"}, harness.Launch(t, 2, harness.Program("odd-one", "1"), "--timeout", "2m")...)
	j := job{harness.Start(t, twice), t}
	j.AwaitOutput("joined", 4)
	if output := j.shmtop("ranks"); strings.Count(output, "QUEUE/BUDGET") != 2 {
		t.Errorf("want two tables, got\n%s", output)
	}
	for _, run := range j.runs() { // killing the shell would not end them
		_ = syscall.Kill(run.Ranks[0].PID, syscall.SIGKILL)
	}
}

func TestTheRemediesWork(t *testing.T) {
	t.Parallel()
	harness.Succeed(t, harness.Launch(t, 2, harness.Program("sendrecv", "1048576")), "ONECOPY_RECV_BUDGET=0")
	harness.Succeed(t, harness.Launch(t, 2, harness.Program("last-first", "0")), "ONECOPY_RECV_BUDGET=64K")
	harness.Succeed(t, harness.Launch(t, 2, harness.Program("last-first", "1")), "ONECOPY_RECV_BUDGET=16M")
}

func TestAWaitThatCanEndIsNoDeadlock(t *testing.T) {
	t.Parallel()
	j := start(t, 3, "16M", harness.Program("any-source", "3"), "--keep-going")
	run := j.await("two ranks have long waited", func(run diagnosis.Run) bool {
		waited := func(r diagnosis.Rank) bool {
			return r.State == diagnosis.Waiting && r.Written.Sub(r.Changed) > time.Second
		}
		return waited(run.Ranks[1]) && waited(run.Ranks[2])
	})
	if len(run.Deadlocked) > 0 || run.Ranks[0].State != diagnosis.Computing {
		t.Errorf("got %+v", run)
	}
	signal := func(rank int, number syscall.Signal) {
		if err := syscall.Kill(run.Ranks[rank].PID, number); err != nil {
			t.Fatal(err)
		}
	}
	signal(1, syscall.SIGSTOP)
	j.awaitFinding("Rank 1 is stopped by a signal or a debugger, and that holds up rank 2.")
	signal(2, syscall.SIGKILL)
	j.awaitFinding("Rank 2 has ended")
}

func TestTimeoutExplainsAllNodes(t *testing.T) {
	t.Parallel()
	// On a slow machine the ranks may not have hung yet.
	for timeout := 2 * time.Second; ; timeout *= 2 {
		result := harness.Run(t, harness.Launch(t, 4, harness.Program("odd-one", "1"), "--simulate-nodes", "2", "--timeout", timeout.String()))
		if result.Code != 124 {
			t.Fatalf("got %+v", result)
		}
		if strings.Contains(result.Stderr, "ranks 0-3 wait for each other") || timeout > harness.Timeout/4 {
			harness.WantText(t, result.Stderr, "Deadlock", "ranks 0,2-3  in Barrier", "Rank 1 is the odd one out", "has not finished")
			return
		}
	}
}
