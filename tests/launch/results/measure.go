package results

import (
	"bytes"
	"io"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/internal/proctree"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// Figures are the results of Measure. Memory and CPU time are the sums for the controller, the reaper and the agent.
type Figures struct {
	Tenths        [10]time.Duration // how long each tenth of the output took
	FirstResident int               // bytes, after the first tenth
	MostResident  int               // the most after any tenth but the last, when launch may be gone
	BlockedCPU    time.Duration     // spent during BlockedFor, half way
}

// BlockedFor is how long the reader blocks while CPU time is measured. Before that, it blocks equally long so that the
// buffers fill.
const BlockedFor = 500 * time.Millisecond

// Measure runs the job as the reader of its output, and checks every line. Lines must be a multiple of ten.
func Measure(t testing.TB, ranks, lines int) (f Figures) {
	t.Helper()
	command := harness.Launch(t, ranks, Command(lines), "--timeout", (harness.Timeout + time.Duration(lines)*time.Millisecond).String())
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	line, want := make([]byte, LineLen), append(bytes.Repeat([]byte{'x'}, LineLen-1), '\n')
	for tenth := range f.Tenths {
		var start time.Time
		for i := range lines / 10 {
			if _, err := io.ReadFull(stdout, line); err != nil || !bytes.Equal(line, want) {
				_ = stdout.Close()
				t.Fatalf("line %d of tenth %d is wrong (%v); launch ended with %v: %s", i, tenth, err, cmd.Wait(), &stderr)
			}
			if i == 0 { // the start of the job is no part of the first tenth
				start = time.Now()
			}
		}
		f.Tenths[tenth] = time.Since(start)
		if tenth == len(f.Tenths)-1 {
			break
		}
		resident, _ := usage(t, cmd.Process.Pid)
		f.MostResident = max(f.MostResident, resident)
		if tenth == 0 {
			f.FirstResident = resident
		}
		if tenth == 4 {
			f.BlockedCPU = blockedCPU(t, cmd.Process.Pid)
		}
	}
	extra, _ := io.Copy(io.Discard, stdout)
	if err := cmd.Wait(); err != nil || extra > 0 || stderr.Len() > 0 {
		t.Fatalf("launch ended with %v after %d bytes too many: %s", err, extra, &stderr)
	}
	return f
}

func blockedCPU(t testing.TB, launch int) time.Duration {
	t.Helper()
	time.Sleep(BlockedFor)
	_, before := usage(t, launch)
	time.Sleep(BlockedFor)
	_, after := usage(t, launch)
	return after - before
}

// usage adds up the controller and its first two descendants, which are the reaper and the agent.
func usage(t testing.TB, launch int) (resident int, cpu time.Duration) {
	t.Helper()
	process, err := procfs.NewProc(launch)
	if err != nil {
		t.Fatal(err)
	}
	controller, err := process.Stat()
	if err != nil {
		t.Fatal(err)
	}
	for _, stat := range append(proctree.Descendants(launch)[:2], &controller) {
		resident += stat.ResidentMemory()
		cpu += time.Duration(stat.CPUTime() * float64(time.Second))
	}
	return resident, cpu
}
