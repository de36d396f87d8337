package launch

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/launch/results"
)

func TestEachLineHasOneTag(t *testing.T) {
	t.Parallel()
	const text = `for i in $(seq 1000); do printf "from $PMI_RANK"; echo " end"; done; printf last >&2`
	got := harness.Succeed(t, script(t, 4, text, hosts("a,b", login, "--tag-output")...))
	counts := countLines(got.Stdout)
	for rank := range 4 {
		if n := counts[fmt.Sprintf("[%d] from %[1]d end\n", rank)]; n != 1000 || len(counts) != 4 {
			t.Errorf("rank %d has %d whole lines, among %d kinds", rank, n, len(counts))
		}
	}
	if want := "[0] last\n[1] last\n[2] last\n[3] last\n"; sortedLines(got.Stderr+"\n") != want {
		t.Errorf("the unfinished lines are %q", got.Stderr)
	}
}

// This test is not parallel, because a rank that gets no CPU for a second in mid-line lets other ranks write.
func TestLongLinesOfDifferentHostsStayWhole(t *testing.T) {
	const text = `for i in 1 2 3; do head -c 2000000 /dev/zero | tr '\0' $PMI_RANK; echo; done`
	counts := countLines(harness.Succeed(t, script(t, 3, text, hosts("a,b,localhost", login)...)).Stdout)
	for rank := range 3 {
		if n := counts[strings.Repeat(fmt.Sprint(rank), 2_000_000)+"\n"]; n != 3 {
			t.Errorf("rank %d has %d whole lines", rank, n)
		}
	}
}

func TestRemotePromptIsShownAndDoesNotBlockOtherHosts(t *testing.T) {
	t.Parallel()
	const text = `if [ $PMI_RANK = 0 ]; then printf "name? "; read a; touch $GATE; read b
		else until [ -e $GATE ]; do sleep 0.01; done; echo news; fi`
	p := harness.Start(t, script(t, 2, text, hosts("a,b", login)...), "GATE="+t.TempDir()+"/gate")
	p.AwaitOutput("name? ", 1)
	_, _ = io.WriteString(p.Stdin, "\n")
	p.AwaitOutput("news", 1)
}

func TestRemoteInputIsExactAndWaitsForTheRank(t *testing.T) {
	t.Parallel()
	dir, data := t.TempDir(), make([]byte, 10<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	harness.Check(t, os.WriteFile(filepath.Join(dir, "input"), data, 0o600))
	m := newMarker(t)
	command := script(t, 3, `[ $PMI_RANK = 0 ] && sleep 300; exec cat`, hosts("a,b", login)...)
	p := harness.Start(t, piped(`exec "$@" <`+dir+"/input", command), string(m))
	m.await(t, "sleep", 1)
	m.awaitIdle(t)
	info, err := os.ReadFile(fmt.Sprintf("/proc/%d/fdinfo/0", p.Pid))
	harness.Check(t, err)
	var read int
	if _, err := fmt.Sscanf(string(info), "pos: %d", &read); err != nil || read == 0 || read > 1<<20 {
		t.Errorf("launch has read %d bytes ahead: %v", read, err)
	}
	sleep, err := os.FindProcess(m.pids(t, "sleep")[0])
	harness.Check(t, err)
	harness.Check(t, sleep.Kill())
	if got := p.Wait(); got.Code != 0 || got.Stdout != string(data) {
		t.Errorf("status %d and %d bytes: %s", got.Code, len(got.Stdout), got.Stderr)
	}
	expect(t, harness.Run(t, piped(`"$@" < <(yes)`, script(t, 1, "head -1", hosts("a", login)...))), harness.Result{Stdout: "y\n"})
}

func TestOutputDirHoldsEachRanksStreams(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "new", "logs")
	harness.Succeed(t, script(t, 2, "echo an earlier and longer text", "--output-dir", dir))
	command := script(t, 2, `printf "out $PMI_RANK"; echo "err $PMI_RANK" >&2`, hosts("a,b", login, "--output-dir", dir)...)
	expect(t, harness.Run(t, piped(`"$@" 2>&1`, command)), harness.Result{})
	for name, want := range map[string]string{"rank-0.out": "out 0", "rank-1.out": "out 1", "rank-0.err": "err 0\n", "rank-1.err": "err 1\n"} {
		if got, err := os.ReadFile(filepath.Join(dir, name)); string(got) != want {
			t.Errorf("%s holds %q: %v", name, got, err)
		}
	}
	got := harness.Run(t, script(t, 1, "echo started", "--output-dir", filepath.Join(dir, "rank-0.out")))
	if got.Code != 1 || got.Stdout != "" || !strings.Contains(got.Stderr, "not a directory") {
		t.Errorf("%+v", got)
	}
}

func TestMasterWritesItsWorkersResults(t *testing.T) {
	t.Parallel()
	ranks := 49
	if raceDetector() {
		ranks = 5
	}
	got := results.Measure(t, ranks, 2000)
	if got.MostResident == 0 || got.MostResident > 50<<20 {
		t.Errorf("launch holds %d bytes", got.MostResident)
	}
}
