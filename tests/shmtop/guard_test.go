package shmtop_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

func startGuard(t *testing.T, job *harness.Process, flags ...string) *harness.Process {
	t.Helper()
	return harness.Start(t, append(shmtop(t, "guard", "--pid", strconv.Itoa(job.Pid), "--interval", "20ms"), flags...))
}

// wantInOrder fails unless the parts follow one another in a text.
func wantInOrder(t *testing.T, text string, parts ...string) {
	t.Helper()
	rest := text
	for _, part := range parts {
		_, after, found := strings.Cut(rest, part)
		if !found {
			t.Fatalf("%q is missing or out of order in:\n%s", part, text)
		}
		rest = after
	}
}

func TestGuardEnforcesNeedRatherThanRSS(t *testing.T) {
	t.Parallel()
	job := startReady(t, 5, "team", "100", "0")
	roomy := startGuard(t, job, "--limit", "300M")
	dry := startGuard(t, job, "--limit", "50M", "--dry-run")
	harness.Eventually(t, "the dry run decides", func() bool { return strings.Contains(dry.Stderr(), "would send TERM to 5 processes") })
	wantInOrder(t, dry.Stderr(), "warning: needs", `memfd segment "window" holds 100 MiB`)

	result := startGuard(t, job, "--limit", "50M").Wait()
	if result.Code != 3 || strings.Contains(result.Stderr, "KILL") {
		t.Errorf("got %+v", result)
	}
	result = job.Wait()
	if result.Code != 128+15 {
		t.Errorf("the job ended with %+v", result)
	}
	result = roomy.Wait()
	if result.Code != 0 || strings.Contains(result.Stderr, "warning") {
		t.Errorf("a job with 500 MiB of RSS and one copy of 100 MiB: %+v", result)
	}
	result = dry.Wait()
	if result.Code != 0 {
		t.Errorf("the dry run ended with %+v", result)
	}
}

func TestGuardKillsAnOrphanThatIgnoresTerm(t *testing.T) {
	t.Parallel()
	job := harness.Start(t, append([]string{"sh", "-c", `"$@"; exit`, "sh"}, harness.Program("signals")...))
	job.AwaitOutput("ready", 1)
	result := startGuard(t, job, "--limit", "1M", "--grace", "500ms").Wait()
	wantInOrder(t, result.Stderr, "warning", "sending TERM to 2 processes", "sending KILL to 1 process", "ended")
	wantInOrder(t, job.Wait().Stdout, "got terminated")
}

func TestRunLimitNamesTheProcess(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "report.json")
	command := append([]string{"sh", "-c", `trap "exit 0" TERM; "$@"`, "sh"}, harness.Program("hold", "private", "100")...)
	result := harness.Start(t, append(shmtop(t, "run", "--limit", "80M", "--report", path, "--"), command...)).Wait()
	if result.Code != 128+15 {
		t.Errorf("a stopped command that exits with 0 gave %d", result.Code)
	}
	wantInOrder(t, result.Stderr, "warning", "sending TERM", "peak memory", "stopped", "over the limit of 80 MiB: process ")
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	type breach struct {
		Need int64 `json:"need_bytes"`
	}
	wantMiB(t, "need", decode[struct{ Limit breach }](t, string(text)).Limit.Need, 80, 250)
}

func TestRunLimitDryRunLetsTheCommandFinish(t *testing.T) {
	t.Parallel()
	job := harness.Start(t, append(shmtop(t, "run", "--limit", "10M", "--dry-run", "--"), harness.Program("hold", "private", "30")...))
	harness.Eventually(t, "the dry run decides", func() bool { return strings.Contains(job.Stderr(), "would send TERM") })
	_ = job.Stdin.Close()
	result := job.Wait()
	if result.Code != 0 || !strings.Contains(result.Stderr, "would stop") {
		t.Errorf("got %+v", result)
	}
}

func TestRunLimitDoesNotSignalItsOutputPipeline(t *testing.T) {
	t.Parallel()
	// The shell execs shmtop, so the pipeline becomes part of the process tree that shmtop measures.
	const script = `mkfifo "$0"; (cat | cat) <"$0" & exec "$@" >"$0" 2>&1`
	line := slices.Concat([]string{"sh", "-c", script, filepath.Join(t.TempDir(), "pipe")},
		shmtop(t, "run", "--limit", "20M", "--"), harness.Program("hold", "private", "30"))
	wantInOrder(t, harness.Start(t, line).Wait().Stdout, "sending TERM to 1 process", "peak memory", "stopped")
}

func TestLimitsHoldWhenNobodyReadsTheMessages(t *testing.T) {
	t.Parallel()
	unread := func(line []string) int {
		const script = `mkfifo "$0"; exec 3<>"$0" 2>"$0" 3<&-; exec "$@"`
		return harness.Start(t, append([]string{"sh", "-c", script, filepath.Join(t.TempDir(), "pipe")}, line...)).Wait().Code
	}
	code := unread(append(shmtop(t, "run", "--limit", "20M", "--"), harness.Program("hold", "private", "30")...))
	if code != 128+15 {
		t.Errorf("run ended with %d", code)
	}
	job := startReady(t, 1, "hold", "private", "30")
	code = unread(shmtop(t, "guard", "--pid", strconv.Itoa(job.Pid), "--interval", "20ms", "--limit", "20M"))
	if code != 3 {
		t.Errorf("guard ended with %d", code)
	}
	code = unread(shmtop(t, "run", "sh", "-c", "kill -PIPE $$"))
	if code != 128+13 {
		t.Errorf("a command that should die of SIGPIPE ended with %d", code)
	}
}

func TestGuardRefusesBadInput(t *testing.T) {
	t.Parallel()
	job := startReady(t, 1, "hold", "private", "0")
	for arguments, want := range map[string]string{
		"guard":                               "say what to guard",
		"guard --pid %d":                      "give the job a limit",
		"guard --pid %d --limit 400":          "with a unit",
		"guard --pid %d --limit 1G --grace 0": "above zero",
		"guard --pid 0 --limit 1G":            "no such process",
		"run --dry-run true":                  "need a --limit",
	} {
		result := harness.Run(t, shmtop(t, strings.Fields(strings.ReplaceAll(arguments, "%d", fmt.Sprint(job.Pid)))...))
		if result.Code == 0 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s: got %+v", arguments, result)
		}
	}
}
