package launch

import (
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

func TestStatusNeverComesFromARankThatLaunchKilled(t *testing.T) {
	t.Parallel()
	command := script(t, 4, `[ $PMI_RANK = 1 ] && exit 3; exec sleep 300`)
	for i := 0; i < 200 && !t.Failed(); i++ {
		expect(t, harness.Run(t, command), harness.Result{Code: 3, Stderr: "launch: rank 1 exited with status 3\n"})
	}
}

func TestKilledRank(t *testing.T) {
	t.Parallel()
	expect(t, harness.Run(t, script(t, 3, `[ $PMI_RANK = 2 ] && kill -9 $$; exec sleep 300`)),
		harness.Result{Code: 137, Stderr: "launch: rank 2 was killed by SIGKILL\n"})
}

func TestCauseIsReportedAndNotItsVictims(t *testing.T) {
	for how, code := range map[string]int{"kill": 137, "exit": 3} {
		for range 10 {
			got := harness.Run(t, harness.Launch(t, 6, harness.Program("domino", how)))
			if got.Code != code || !strings.Contains(got.Stderr, "launch: rank 2 ") {
				t.Fatalf("%+v", got)
			}
		}
	}
}

func TestRankThatAbortsOrLeavesEarly(t *testing.T) {
	t.Parallel()
	const abort = `: "out of \x1b[2Jluck"` + "\n"
	for args, want := range map[string]harness.Result{
		"abort 5":             {Code: 5, Stderr: "launch: rank 1 aborted the job with code 5" + abort},
		"abort 0":             {Code: 1, Stderr: "launch: rank 1 aborted the job with code 0" + abort},
		"abort 256":           {Code: 1, Stderr: "launch: rank 1 aborted the job with code 256" + abort},
		"exit":                {Code: 1, Stderr: "launch: rank 1 exited with status 0 without finalizing\n"},
		"hang-up":             {Code: 1, Stderr: "launch: rank 1 left the job without finalizing\n"},
		"hang-up-and-explain": {Code: 9, Stderr: "my last words\nlaunch: rank 1 exited with status 9\n"},
		"finalize":            {Code: 1, Stderr: "launch: rank 1 finalized while other ranks wait for it\n"},
		"never-join":          {Code: 1, Stderr: "launch: rank 1 exited without joining the job, while other ranks wait for it\n"},
		"join-again": {Code: 1, Stderr: "this process has already joined its job, and can do so only once\n" +
			"launch: rank 1 exited with status 1\n"},
	} {
		t.Run(args, func(t *testing.T) {
			t.Parallel()
			program := harness.Program("misbehave", strings.Fields(args)...)
			expect(t, harness.Run(t, harness.Launch(t, 3, program)), want)
			wrapped := append([]string{"sh", "-c", `"$@"; exit $?`, "sh"}, program...)
			expect(t, harness.Run(t, harness.Launch(t, 3, wrapped)), want)
		})
	}
}

func TestSecondProgramOfARankCannotJoin(t *testing.T) {
	t.Parallel()
	twice := append([]string{"sh", "-c", `"$@" && "$@"`, "sh"}, harness.Program("exchange")...)
	if got := harness.Run(t, harness.Launch(t, 1, twice)); got.Code != 1 || !strings.Contains(got.Stderr, "only one program") {
		t.Errorf("%+v", got)
	}
}

func TestJunkOnThePMISocket(t *testing.T) {
	t.Parallel()
	expect(t, harness.Run(t, script(t, 1, `echo hello >&$PMI_FD; exec sleep 300`)),
		harness.Result{Code: 1, Stderr: "launch: rank 0 sent a PMI request out of turn: \"hello\"\n"})
}
