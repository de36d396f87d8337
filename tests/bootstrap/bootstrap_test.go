package bootstrap

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/internal/smoketest"
)

const shortTimeout = jobenv.JoinTimeout + "=500ms"

func census() []string { return harness.Program("census") }

func TestRanksOfAStepJoin(t *testing.T) {
	for _, nodes := range []int{1, 2, 6} {
		j := step(t, 6, nodes)
		j.succeed(6/nodes, j.startAll(census())...)
	}
}

func TestMpirunComesBeforeTheStepOfItsDaemons(t *testing.T) {
	j := step(t, 3, 1)
	daemons := step(t, 2, 1).env(1)
	j.env = func(rank int) []string {
		return append(slices.Clone(daemons), fmt.Sprint("OMPI_COMM_WORLD_RANK=", rank), "OMPI_COMM_WORLD_SIZE=3",
			"OMPI_COMM_WORLD_LOCAL_SIZE=3", "PMIX_NAMESPACE=a/b@1", fmt.Sprint("PMIX_RANK=", rank))
	}
	j.succeed(3, j.startAll(census())...)
}

func TestRanksUnderAWrapperJoinWhateverSrunsPlugin(t *testing.T) {
	for _, variables := range []string{"PMIX_RANK=%d", "PMI_SIZE=3 PMI_RANK=%d PALS_RANKID=%[1]d"} { // pmix and cray_shasta
		j := step(t, 3, 1)
		slurm := j.env
		j.env = func(rank int) []string { return append(slurm(rank), strings.Fields(fmt.Sprintf(variables, rank))...) }
		j.succeed(3, j.startAll(census())...)
	}
	fails(t, step(t, 3, 1).start(1, census(), "PMI_SIZE=8", "PMI_RANK=1"), "PMI_SIZE") // another launcher, within the step
}

// As srun --kill-on-bad-exit does, the test kills the rank that fails first as soon as another has exited.
func TestTheFirstErrorIsPrintedBeforeAnyRankExits(t *testing.T) {
	all := step(t, 2, 1).startAll(harness.Program("fail-slowly"))
	fails(t, all[0], "rank 1")
	all[1].Signal(syscall.SIGKILL)
	harness.WantText(t, all[1].Wait().Stderr, "rank 1 fails: the real cause\n")
}

func TestTwoStepsShareADirectory(t *testing.T) {
	j := step(t, 2, 1)
	first := j.start(0, census())
	j.awaitFile()
	for _, p := range j.startAll(census(), "SLURM_STEP_ID=1") {
		if got := p.Wait(); got.Stdout != smoketest.Census(2, 2) {
			t.Errorf("%+v", got)
		}
	}
	j.succeed(2, j.start(1, census()), first)
}

func TestProgramsOfOneStepRunInTurn(t *testing.T) {
	twice := append([]string{"sh", "-c", `"$@" >/dev/null && "$@"`, "sh"}, census()...)
	j := step(t, 4, 2)
	j.succeed(2, j.startAll(twice)...)
}

func TestTheFileIsPrivateAndOneNodeOpensNoPort(t *testing.T) {
	for _, nodes := range []int{1, 2} {
		j := step(t, 2, nodes)
		first := j.start(0, census())
		if info, err := os.Stat(j.awaitFile()); err != nil || info.Mode() != 0o600 {
			t.Errorf("%v, %v", info, err)
		}
		if got := hasTCPSocket(t, first.Pid); got != (nodes > 1) {
			t.Errorf("on %d nodes, a TCP socket: %v", nodes, got)
		}
		j.succeed(2/nodes, j.start(1, census()), first)
	}
}

// leaveStaleFile kills a rank 0 while it waits, and returns the path of the address file that stays behind.
func (j *job) leaveStaleFile() string {
	killed := j.start(0, census())
	path := j.awaitFile()
	killed.Signal(syscall.SIGKILL)
	killed.Wait()
	return path
}

func TestAStaleFileIsRetriedUntilReplaced(t *testing.T) {
	for name, answer := range map[string]string{"silence": "", "another program": strings.Repeat("x", 100)} {
		t.Run(name, func(t *testing.T) {
			j := step(t, 2, 2)
			other, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			defer other.Close()
			stale, _ := json.Marshal(map[string][]string{"Addresses": {other.Addr().String()}})
			if err := os.WriteFile(j.leaveStaleFile(), stale, 0o600); err != nil {
				t.Fatal(err)
			}
			second := j.start(1, census())
			conn, err := other.Accept()
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			_, _ = conn.Write([]byte(answer))
			j.succeed(1, j.start(0, census()), second)
		})
	}
}

func TestAFileThatOthersCanReadIsRefused(t *testing.T) {
	j := step(t, 2, 1)
	if err := os.Chmod(j.leaveStaleFile(), 0o644); err != nil {
		t.Fatal(err)
	}
	fails(t, j.start(1, census(), shortTimeout), "not a private file")
}

func TestOnePortServesForBootstrapAndForMessages(t *testing.T) {
	port := harness.FreePort(t)
	j := step(t, 2, 2)
	first := j.start(0, census(), jobenv.PortRange+"="+port+"-"+port)
	j.awaitFile()
	stray, err := net.Dial("tcp", "127.0.0.1:"+port)
	if err != nil {
		t.Fatal(err)
	}
	defer stray.Close()
	_, _ = stray.Write([]byte(strings.Repeat("junk", 100)))
	j.succeed(1, j.start(1, census()), first)
}

func TestAMissingRankIsNamed(t *testing.T) {
	j := step(t, 3, 1)
	fails(t, j.start(1, census(), shortTimeout), "rank 0 has left no address", j.dir, "--mpi=pmi2")
	second := j.start(1, census())
	for _, p := range []*harness.Process{j.start(0, census(), jobenv.JoinTimeout+"=2s"), second} {
		fails(t, p, "rank 2 did not come", j.dir, "--mpi=pmi2")
	}
	j.succeed(0)
}

func TestARankThatFailsWhileJoiningEndsTheWait(t *testing.T) {
	j := step(t, 3, 3)
	first := j.start(0, census())
	j.awaitFile()
	fails(t, j.start(1, census(), shortTimeout), "rank 0 is still waiting")
	fails(t, first, "rank 1 ended while the ranks were joining")
	j.succeed(0)
}

func TestTwoProcessesCannotBeOneRank(t *testing.T) {
	j := step(t, 3, 1)
	j.start(1, census())
	j.start(1, census())
	fails(t, j.start(0, census()), "two processes say that they are rank 1")
}

func TestAnUnusableDirectoryIsNamed(t *testing.T) {
	j := step(t, 2, 1)
	j.dir = "/dev/null/meet"
	fails(t, j.start(0, census()), j.dir, jobenv.RendezvousDir)
}

func TestAbortEndsRanksThatCompute(t *testing.T) {
	for _, aborter := range []int{0, 2} {
		for rank, p := range step(t, 4, 2).startAll(harness.Program("abort", fmt.Sprint(aborter))) {
			got := p.Wait()
			if got.Code != 1 || rank == aborter && got.Stderr != fmt.Sprintf("rank %d aborts the job: on purpose\n", rank) {
				t.Errorf("rank %d: %+v", rank, got)
			}
		}
	}
}

func TestOneProcessOfAnAllocationIsAJobOfOne(t *testing.T) {
	const allocation = "SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_JOB_NUM_NODES=2 SLURM_PROCID=0 "
	for _, env := range []string{
		allocation,
		allocation + "SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=4",
		allocation + "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1",
		"OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0",
	} {
		if got := harness.Run(t, census(), strings.Fields(env)...); got.Stdout != smoketest.Census(1, 1) {
			t.Errorf("%s: %+v", env, got)
		}
	}
}

func TestStrayVariablesAreRefused(t *testing.T) {
	for env, want := range map[string]string{
		"PMI_SIZE=4 PMI_RANK=0":                         "PMI_SIZE",
		"PMI_RANK=2":                                    "PMI_RANK",
		"PMI_FD=99 PMI_SIZE=4 PMI_RANK=0":               "PMI_FD",
		"PMIX_RANK=0":                                   "PMIX_RANK",
		"SLURM_STEP_NUM_TASKS=4":                        "SLURM_PROCID",
		"SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=1":         "SLURM_JOB_ID",
		"SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=1":         "no place",
		"OMPI_COMM_WORLD_RANK=1":                        "OMPI_COMM_WORLD_SIZE",
		"OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2": "PMIX_NAMESPACE",
		jobenv.JoinTimeout + "=soon":                    jobenv.JoinTimeout,
	} {
		fails(t, harness.Start(t, census(), strings.Fields(env)...), want)
	}
}
