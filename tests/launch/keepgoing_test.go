package launch

import (
	"strings"
	"syscall"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

func awaitError(t *testing.T, p *harness.Process, text string) {
	t.Helper()
	harness.Eventually(t, "launch says "+text, func() bool { return strings.Contains(p.Stderr(), text) })
}

func TestKeepGoingReportsEachFailureWhileTheOthersRun(t *testing.T) {
	t.Parallel()
	const text = `case $PMI_RANK in
		0) read go; touch $DIR/go; read end; echo survived;;
		1) until [ -e $DIR/go ]; do sleep 0.01; done; kill -9 $$;;
		2) exit 3;;
		esac`
	p := harness.Start(t, script(t, 3, text, "--keep-going"), "DIR="+t.TempDir())
	awaitError(t, p, "rank 2")
	if _, err := p.Stdin.Write([]byte("\n")); err != nil {
		t.Fatal(err)
	}
	awaitError(t, p, "rank 1")
	_ = p.Stdin.Close()
	expect(t, p.Wait(), harness.Result{Code: 3, Stdout: "survived\n",
		Stderr: "launch: rank 2 exited with status 3\nlaunch: rank 1 was killed by SIGKILL\n"})
}

func TestKeepGoingReportsTheCauseBeforeItsVictims(t *testing.T) {
	got := harness.Run(t, harness.Launch(t, 4, harness.Program("domino", "kill"), "--keep-going"))
	_, first, _ := strings.Cut(got.Stderr, "launch: ")
	if got.Code != 137 || !strings.HasPrefix(first, "rank 2 was killed") || strings.Count(got.Stderr, "launch: ") != 4 {
		t.Errorf("%+v", got)
	}
}

func TestKeepGoingEndsAJobThatCannotGoOn(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]harness.Result{
		"abort 5":    {Code: 5, Stderr: `launch: rank 1 aborted the job with code 5: "out of \x1b[2Jluck"` + "\n"},
		"hang-up":    {Code: 1, Stderr: "launch: rank 1 left the job without finalizing\n"},
		"never-join": {Code: 1, Stderr: "launch: rank 1 exited without joining the job, while other ranks wait for it\n"},
	} {
		program := harness.Program("misbehave", strings.Fields(args)...)
		expect(t, harness.Run(t, harness.Launch(t, 3, program, "--keep-going")), want)
	}
	early := append([]string{"sh", "-c", `[ $PMI_RANK = 1 ] && exit 3; exec "$@"`, "sh"}, harness.Program("exchange")...)
	expect(t, harness.Run(t, harness.Launch(t, 3, early, "--keep-going")), harness.Result{Code: 3, Stderr: "launch: rank 1 " +
		"exited with status 3\nlaunch: rank 1 exited without joining the job, while other ranks wait for it\n"})
	expect(t, harness.Run(t, harness.Launch(t, 3, []string{"no-such-program"}, "--keep-going")),
		harness.Result{Code: 127, Stderr: "launch: rank 0 cannot start \"no-such-program\": not found in PATH\n"})
}

func TestKeepGoingCanBeInterrupted(t *testing.T) {
	t.Parallel()
	for signal, code := range map[syscall.Signal]int{syscall.SIGINT: 130, syscall.SIGTERM: 3} {
		command := script(t, 3, `[ $PMI_RANK = 2 ] && exit 3; exec sleep 300`, "--keep-going")
		p := harness.Start(t, append([]string{"env", "--default-signal=INT"}, command...))
		awaitError(t, p, "rank 2")
		p.Signal(signal)
		expect(t, p.Wait(), harness.Result{Code: code, Stderr: "launch: rank 2 exited with status 3\n"})
	}
}
