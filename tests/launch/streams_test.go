package launch

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

func countLines(text string) map[string]int {
	counts := map[string]int{}
	for line := range strings.Lines(text) {
		counts[line]++
	}
	return counts
}

func TestLinesStayWhole(t *testing.T) {
	t.Parallel()
	const text = `for i in $(seq 1000); do printf "out $PMI_RANK"; echo " end"; done &
		for i in $(seq 1000); do echo "err $PMI_RANK end" >&2; done; wait`
	got := harness.Succeed(t, script(t, 4, text))
	for stream, counts := range map[string]map[string]int{"out": countLines(got.Stdout), "err": countLines(got.Stderr)} {
		for rank := range 4 {
			if n := counts[fmt.Sprintf("%s %d end\n", stream, rank)]; n != 1000 || len(counts) != 4 {
				t.Errorf("rank %d has %d whole lines in std%s, among %d kinds", rank, n, stream, len(counts))
			}
		}
	}
}

// This test is not parallel, because a rank that gets no CPU for a second in mid-line lets other ranks write.
func TestLongLinesStayWholeWhenBothStreamsShareAPipe(t *testing.T) {
	const text = `line() { head -c 1000000 /dev/zero | tr '\0' $PMI_RANK; echo; }; line; line >&2`
	counts := countLines(harness.Succeed(t, piped(`"$@" 2>&1`, script(t, 4, text))).Stdout)
	for rank := range 4 {
		if n := counts[strings.Repeat(fmt.Sprint(rank), 1_000_000)+"\n"]; n != 2 {
			t.Errorf("rank %d has %d whole lines", rank, n)
		}
	}
}

func TestUnfinishedLineSurvivesACrash(t *testing.T) {
	t.Parallel()
	expect(t, harness.Run(t, script(t, 2, `[ $PMI_RANK = 0 ] && exec sleep 300; printf out; printf err >&2; kill -9 $$`)),
		harness.Result{Code: 137, Stdout: "out", Stderr: "err\nlaunch: rank 1 was killed by SIGKILL\n"})
}

func TestInputReachesRankZeroExactly(t *testing.T) {
	t.Parallel()
	data := make([]byte, 10<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	p := harness.Start(t, script(t, 3, "cat"))
	if _, err := p.Stdin.Write(data); err != nil {
		t.Fatal(err)
	}
	_ = p.Stdin.Close()
	if got := p.Wait(); got.Code != 0 || got.Stdout != string(data) {
		t.Errorf("status %d and %d bytes: %s", got.Code, len(got.Stdout), got.Stderr)
	}
	// Input that the job does not read is left for the next command.
	expect(t, harness.Run(t, piped(`seq 3 | { "$@"; cat; }`, script(t, 2, "read line; :"))), harness.Result{Stdout: "2\n3\n"})
}

func TestUnansweredPromptDoesNotBlockOtherRanks(t *testing.T) {
	t.Parallel()
	gate := "GATE=" + t.TempDir() + "/gate"
	const text = `if [ $PMI_RANK = 0 ]; then printf "name? "; read a; touch $GATE; read b
		else until [ -e $GATE ]; do sleep 0.01; done; echo news; fi`
	p := harness.Start(t, script(t, 2, text), gate)
	p.AwaitOutput("name? ", 1)
	_, _ = io.WriteString(p.Stdin, "\n")
	p.AwaitOutput("news", 1)
}

func TestABufferedLineOfRankZeroIsNoPrompt(t *testing.T) {
	t.Parallel()
	// Rank 0 ends its line only after rank 1's line has appeared. If launch took it for a prompt, it would appear
	// first.
	const text = `if [ $PMI_RANK = 0 ]; then head -c $BYTES /dev/zero; sleep 0.2; touch $GATE; read a <$GATE.end; echo
		else until [ -e $GATE ]; do sleep 0.01; done; echo news; fi`
	for bytes, shell := range map[int]string{4096: `"$@"`, 8192: `"$@"`, 100: `"$@" </dev/null`} {
		gate := t.TempDir() + "/gate"
		harness.Check(t, unix.Mkfifo(gate+".end", 0o600))
		p := harness.Start(t, piped(shell, script(t, 2, text)), "GATE="+gate, fmt.Sprint("BYTES=", bytes))
		p.AwaitOutput("news", 1)
		harness.Check(t, os.WriteFile(gate+".end", []byte("\n"), 0))
		if got := p.Wait(); got.Stdout != "news\n"+strings.Repeat("\x00", bytes)+"\n" {
			t.Errorf("after %d bytes, the other rank's line is at %d", bytes, strings.Index(got.Stdout, "news"))
		}
	}
}

// stalled starts a job whose output is read only once a line is typed, and waits until all its processes sleep.
func stalled(t *testing.T, m marker, command []string) *harness.Process {
	t.Helper()
	p := harness.Start(t, piped(`exec 7<&0; "$@" | { read <&7; wc -c; }`, command), string(m))
	m.await(t, "head", 2)
	m.awaitIdle(t)
	return p
}

func (m marker) awaitIdle(t *testing.T) {
	t.Helper()
	quiet, lastCPU := 0, uint(0)
	harness.Eventually(t, "the job is idle", func() bool {
		cpu := uint(0)
		for _, stat := range m.processes(t) {
			cpu += stat.UTime + stat.STime
			if stat.State != "S" {
				quiet = 0
			}
		}
		quiet++
		if cpu != lastCPU {
			quiet = 0
			lastCPU = cpu
		}
		return quiet > 20
	})
}

func TestSlowReaderSlowsTheRanks(t *testing.T) {
	t.Parallel()
	m := newMarker(t)
	p := stalled(t, m, script(t, 2, "yes 123456789 | head -c 100000000"))
	resident := 0
	for _, stat := range m.processes(t) {
		if stat.Comm == "launch" || strings.HasPrefix(stat.Comm, "onecopy-") {
			resident += stat.ResidentMemory()
		}
	}
	if resident == 0 || resident > 50<<20 || len(m.pids(t, "head")) != 2 {
		t.Errorf("launch holds %d bytes, and %d ranks still write", resident, len(m.pids(t, "head")))
	}
	_ = p.Stdin.Close()
	expect(t, p.Wait(), harness.Result{Stdout: "200000000\n"})
}

func TestStalledReaderDoesNotKeepAJobAlive(t *testing.T) {
	t.Parallel()
	for victim, want := range map[string]int{"head": 137, "launch": 143} {
		t.Run(victim, func(t *testing.T) {
			t.Parallel()
			m := newMarker(t)
			p := stalled(t, m, script(t, 2, "exec head -c 1000G /dev/urandom", "--grace", "0"))
			harness.Check(t, syscall.Kill(m.pids(t, victim)[0], syscall.Signal(want-128)))
			m.await(t, victim, 0)
			m.await(t, "head", 0)
			_ = p.Stdin.Close()
			if got := p.Wait(); got.Code != want {
				t.Errorf("%+v", got)
			}
		})
	}
}

func TestTimeoutEndsAJobWhoseMessageNobodyReads(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"exec yes", "yes &"} {
		t.Run(text, func(t *testing.T) {
			t.Parallel()
			command := script(t, 2, text, "--timeout", "0.5", "--grace", "0")
			p := harness.Start(t, piped(`exec 7<&0; { "$@" 2>&1; echo status $? >&2; } | { read <&7; wc -c; }`, command))
			harness.Eventually(t, "launch ends", func() bool { return p.Stderr() == "status 124\n" })
		})
	}
}

func TestASlowReaderGetsAllThatAFilterHolds(t *testing.T) {
	t.Parallel()
	m := newMarker(t)
	// The background process writes more than launch and the pipes can buffer.
	const text = `[ $PMI_RANK = 0 ] && head -c 1900000 /dev/zero &`
	p := harness.Start(t, piped(`exec 7<&0; "$@" | { read <&7; wc -c; }`, script(t, 2, text)), string(m))
	time.Sleep(1500 * time.Millisecond) // longer than the second that background processes get
	_ = p.Stdin.Close()
	expect(t, p.Wait(), harness.Result{Stdout: "1900000\n"})

	got := harness.Succeed(t, piped(`"$@" | wc -c`, script(t, 1, "yes &")), string(m))
	harness.WantText(t, got.Stderr, "killed background processes")
}

func TestOutputSurvivesItsStreamTurningNonBlocking(t *testing.T) {
	t.Parallel()
	m := newMarker(t)
	// Descriptor 8 is launch's own output, and dd's flag stays on it.
	const text = `dd oflag=nonblock count=0 status=none >&8; exec head -c 5000000 /dev/zero`
	p := stalled(t, m, piped(`exec "$@" 8>&1`, script(t, 2, text)))
	_ = p.Stdin.Close()
	expect(t, p.Wait(), harness.Result{Stdout: "10000000\n"})
}

func TestClosedReaderEndsTheJob(t *testing.T) {
	t.Parallel()
	m := newMarker(t)
	expect(t, harness.Run(t, piped(`"$@" | head -1`, script(t, 3, "sleep 300 & yes")), string(m)),
		harness.Result{Code: 141, Stdout: "y\n"})
	m.awaitNone(t)
}

func TestLostOutputIsAFailure(t *testing.T) {
	t.Parallel()
	got := harness.Run(t, piped(`"$@" >/dev/full`, script(t, 1, "echo result")))
	if got.Code != 1 || !strings.Contains(got.Stderr, "no space left") {
		t.Errorf("%+v", got)
	}
}
