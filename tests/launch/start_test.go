package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

func TestRanksFindEachOther(t *testing.T) {
	for _, n := range []int{1, 5, 384} {
		if n > 5 && raceDetector() {
			n = 24 // each process would take tens of MiB
		}
		lines := strings.Split(harness.Succeed(t, harness.Launch(t, n, harness.Program("exchange"))).Stdout, "\n")
		for rank := range n {
			if want := fmt.Sprintf("%d of %d got from %d", rank, n, (rank+1)%n); !slices.Contains(lines, want) {
				t.Fatalf("no line %q among %d", want, len(lines))
			}
		}
	}
}

func TestArgumentsAreTheProgramsOwn(t *testing.T) {
	t.Parallel()
	launch := harness.Binary(t, "cmd/launch")
	args := []string{"printf", "[%s]", "-np", "-n", "--grace", "--", "--help", "", "a b", "\xff"}
	for _, flags := range [][]string{{"-n", "1"}, {"-np", "1"}, {"-n1"}, {"--grace", "1s", "-np=1", "--"}} {
		expect(t, harness.Run(t, slices.Concat([]string{launch}, flags, args)),
			harness.Result{Stdout: "[-np][-n][--grace][--][--help][][a b][\xff]"})
	}
}

func TestBadUsage(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"":                             "no program",
		"true":                         "with -n",
		"-n 0 true":                    "from 1 to 16384",
		"-n 99999999 true":             "from 1 to 16384",
		"-n two true":                  `"two"`,
		"-n 1 --grace -1s true":        "--grace is -1s",
		"-n 2 --simulate-nodes 0 true": "--simulate-nodes is 0, but must be from 1 to the number of ranks, 2",
		"-n 2 --simulate-nodes 3 true": "--simulate-nodes is 3",
		"-n 1 --no-such-one true":      "--no-such-one",
	} {
		got := harness.Run(t, append([]string{harness.Binary(t, "cmd/launch")}, strings.Fields(args)...))
		if got.Code != 2 || !strings.Contains(got.Stderr, want) {
			t.Errorf("launch %s: %+v", args, got)
		}
	}
}

func TestProgramThatCannotStart(t *testing.T) {
	dir := t.TempDir()
	for name, c := range map[string]struct {
		text string
		mode os.FileMode
		code int
		want string
	}{
		"missing":  {"", 0, 127, "no such file"},
		"data":     {"#!/bin/sh\n", 0o644, 126, "permission denied"},
		"crlf":     {"#!/bin/sh\r\n", 0o755, 127, "CRLF"},
		"headless": {"true\n", 0o755, 126, "#!"},
	} {
		path := filepath.Join(dir, name)
		if c.mode != 0 {
			if err := os.WriteFile(path, []byte(c.text), c.mode); err != nil {
				t.Fatal(err)
			}
		}
		got := harness.Run(t, harness.Launch(t, 3, []string{path}))
		if got.Code != c.code || !strings.Contains(got.Stderr, c.want) || strings.Count(got.Stderr, "\n") != 1 {
			t.Errorf("%s: %+v", name, got)
		}
	}
	expect(t, harness.Run(t, harness.Launch(t, 3, []string{"no-such-program"})),
		harness.Result{Code: 127, Stderr: "launch: rank 0 cannot start \"no-such-program\": not found in PATH\n"})
}

func TestTooFewDescriptors(t *testing.T) {
	t.Parallel()
	m := newMarker(t)
	got := harness.Run(t, piped(`ulimit -n 40; exec "$@"`, script(t, 30, "sleep 300")), string(m))
	if got.Code != 126 || !strings.Contains(got.Stderr, "ulimit") {
		t.Errorf("%+v", got)
	}
	m.awaitNone(t)
}

func TestEnvironment(t *testing.T) {
	t.Parallel()
	show := func(n int, text string, env ...string) []string {
		words := strings.Fields(harness.Succeed(t, script(t, n, text), env...).Stdout)
		slices.Sort(words)
		return slices.Compact(words)
	}
	one, other := show(3, "echo $ONECOPY_JOB", "ONECOPY_JOB=outer"), show(3, "echo $ONECOPY_JOB", "ONECOPY_JOB=outer")
	if len(one) != 1 || slices.Equal(one, other) {
		t.Errorf("two jobs have the ids %q and %q", one, other)
	}
	for _, c := range []struct {
		got  []string
		want string
	}{
		{show(2, "echo $PMI_RANK/$PMI_SIZE$PMIX_NAMESPACE$PMI_PORT", "PMI_RANK=7", "PMI_PORT=y", "PMI_SIZE=9", "PMIX_NAMESPACE=x"), "0/2 1/2"},
		{show(2, "echo $GOMAXPROCS", "GOMAXPROCS=1"), "1"},
		{strings.Fields(harness.Succeed(t, piped(`"$@" 3<<<three 9<<<nine`, script(t, 1, "cat <&3; cat <&9"))).Stdout), "three nine"},
	} {
		if got := strings.Join(c.got, " "); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestSimulatedNodesHoldConsecutiveRanks(t *testing.T) {
	t.Parallel()
	for nodes, want := range map[string]string{"1": "0:0 1:0 2:0 3:0 4:0", "2": "0:0 1:0 2:0 3:1 4:1", "5": "0:0 1:1 2:2 3:3 4:4"} {
		command := script(t, 5, "echo $PMI_RANK:$ONECOPY_NODE", "--simulate-nodes", nodes)
		words := strings.Fields(harness.Succeed(t, command, "ONECOPY_NODE=outer").Stdout)
		slices.Sort(words)
		if strings.Join(words, " ") != want {
			t.Errorf("%s nodes: got %q, want %q", nodes, words, want)
		}
	}
}

func TestRanksKeepTheAffinityAndGetTwoThreads(t *testing.T) {
	t.Parallel()
	const cpus = "grep Cpus_allowed_list /proc/self/status"
	inherited := harness.Succeed(t, []string{"sh", "-c", cpus}).Stdout
	for n := 1; n <= 3; n++ {
		expect(t, harness.Run(t, script(t, n, cpus)), harness.Result{Stdout: strings.Repeat(inherited, n)})
	}
	first := strings.FieldsFunc(inherited, func(r rune) bool { return r < '0' || r > '9' })[0]
	pinned := append([]string{"taskset", "-c", first}, script(t, 1, cpus+"; echo $GOMAXPROCS")...)
	expect(t, harness.Run(t, pinned, "GOMAXPROCS="), harness.Result{Stdout: "Cpus_allowed_list:\t" + first + "\n2\n"})
}

func raceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func TestTimerSlackIsRaisedOnlyWhenOversubscribed(t *testing.T) {
	t.Parallel()
	const text = `[ $PMI_RANK != 0 ] || cat /proc/self/timerslack_ns`
	usual := harness.Succeed(t, []string{"cat", "/proc/self/timerslack_ns"}).Stdout
	expect(t, harness.Run(t, script(t, runtime.NumCPU(), text)), harness.Result{Stdout: usual})
	expect(t, harness.Run(t, script(t, runtime.NumCPU()+1, text)), harness.Result{Stdout: "1000000\n"})
}

func TestRanksKeepTheCallersHugePageSetting(t *testing.T) {
	t.Parallel()
	show := []string{"sed", "-n", "/^THP_enabled/p", "/proc/self/status"}
	expect(t, harness.Run(t, harness.Launch(t, 1, show)), harness.Run(t, show))
}
