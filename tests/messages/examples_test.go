package messages

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
)

func TestFarmSurvivesACrash(t *testing.T) {
	onAllLinks(t, 4, func(t *testing.T, job workload.Job) {
		job.KeepGoing = true
		got := job.Start(t, []string{harness.Binary(t, "examples/farm"), "-below", "100000", "-crash", "2"}).Wait()
		want := harness.Result{Code: 137, Stderr: workload.Killed(2), Stdout: "Worker 2 has died. " +
			"Its task, 1000 to 2000, goes back in the queue.\nThere are 9592 primes below 100000.\n"}
		if got != want {
			t.Errorf("%+v", got)
		}
	})
}

func TestHeatGivesWhatOneProcessDoes(t *testing.T) {
	expectResultOfOneProcess(t, 5, "checksum", "examples/heat", "-size", "64", "-steps", "100")
}

func TestCGGivesWhatOneProcessDoes(t *testing.T) {
	expectResultOfOneProcess(t, 4, "mean", "examples/cg", "-size", "15")
}

// expectResultOfOneProcess runs an example that prints a result with the given name, and then its time.
func expectResultOfOneProcess(t *testing.T, ranks int, result, example string, args ...string) {
	onAllLinks(t, ranks, func(t *testing.T, job workload.Job) {
		command := append([]string{harness.Binary(t, example)}, args...)
		want, _, _ := strings.Cut(harness.Succeed(t, command).Stdout, " in ")
		if got := job.Start(t, command).Wait(); got.Code != 0 || !strings.Contains(want, result) || !strings.HasPrefix(got.Stdout, want) {
			t.Errorf("want %q, got %+v", want, got)
		}
	})
}

func TestCounterGivesWhatOneProcessDoes(t *testing.T) {
	onAllLinks(t, 5, func(t *testing.T, job workload.Job) {
		command := []string{harness.Binary(t, "examples/counter"), "-below", "200001"}
		_, want, _ := strings.Cut(harness.Succeed(t, command).Stdout, "\n")
		total := 0
		for line := range strings.Lines(want) {
			var steps, count int
			_, _ = fmt.Sscanf(line, "%d+ %d", &steps, &count) // the heading counts as 0
			total += count
		}
		if total != 200_000 {
			t.Errorf("the histogram of 200,000 numbers adds up to %d:\n%s", total, want)
		}
		if got := job.Start(t, command).Wait(); got.Code != 0 || !strings.HasSuffix(got.Stdout, want) {
			t.Errorf("want %q, got %+v", want, got)
		}
	})
}

func TestTableReportsNodesWhoseFilesDiffer(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for rank, content := range []string{"one copy", "ONE COPY"} {
		harness.Check(t, os.WriteFile(fmt.Sprint(dir, "/", rank), []byte(content), 0o600))
	}
	command := []string{"sh", "-c", `exec "$0" "$1/$PMI_RANK"`, harness.Binary(t, "examples/table"), dir}
	got := workload.Job{Links: workload.TCP, Ranks: 2}.Start(t, command).Wait()
	if got.Code != 1 || strings.Count(got.Stderr, "the ranks disagree") != 1 {
		t.Errorf("%+v", got)
	}
}
