package shmtop_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// spike MIB WAY holds memory for 50 ms and then frees it. It starts when it reads a byte of input, or the end of its
// input.
func spike(args []string) error {
	fmt.Println("waiting")
	_, _ = os.Stdin.Read(make([]byte, 1))
	memory, err := unix.Mmap(-1, 0, mebibytes(args[0]), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	if args[1] == "huge" {
		_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // a kernel without them uses small pages
	}
	for i := 0; i < len(memory); i += os.Getpagesize() {
		memory[i] = 1
	}
	time.Sleep(50 * time.Millisecond)
	return errors.Join(unix.Munmap(memory), ready())
}

// scan PATH maps a file, reads it and unmaps it.
func scan(args []string) error {
	file, err := os.Open(args[0])
	if err != nil {
		return err
	}
	defer file.Close()
	data, err := unix.Mmap(int(file.Fd()), 0, scannedBytes, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	for i := 0; i < len(data); i += os.Getpagesize() {
		if data[i] != 0 {
			return errors.New("the file is not blank")
		}
		if i == len(data)/2 {
			time.Sleep(200 * time.Millisecond) // from the page cache, the whole scan could fall between two polls
		}
	}
	return unix.Munmap(data)
}

const scannedBytes = 512 * mib

func (r measuredRun) isAsleep() bool {
	threads, err := procfs.AllThreads(r.Pid)
	return err == nil && !slices.ContainsFunc(threads, func(thread procfs.Proc) bool {
		stat, err := thread.Stat()
		return err != nil || stat.State != "S"
	})
}

func TestRunCatchesASpikeBetweenSamples(t *testing.T) {
	for _, way := range []string{"small", "huge"} {
		report, result := undisturbed(t, func() (runReport, harness.Result) {
			r := startRunEvery(t, "1h", harness.Program("spike", "300", way)...)
			r.AwaitOutput("waiting", 1)
			harness.Eventually(t, "shmtop has taken its one sample", r.isAsleep)
			return r.finish()
		})
		wantMiB(t, "peak in "+way+" pages", report.Peak, 300, 350+report.uncertainMiB())
		if report.PeakSource != "rusage" || !strings.Contains(result.Stderr, "(rusage)") {
			t.Errorf("got %+v\n%s", report, result.Stderr)
		}
	}
}

func TestRunCatchesTheSpikeOfAProcessThatItNeverReaps(t *testing.T) {
	// The process has its spike first. It becomes a child of shmtop only afterwards, when the shell execs shmtop.
	const script = `exec 3<&0; s=$1; d=$2; shift 2; mkfifo "$d/out"
		(echo; cat <&3) | "$@" >"$d/out" &
		exec 4<"$d/out"; read a <&4; read b <&4; exec "$s" run --report /dev/stdout true`
	p := harness.Start(t, append([]string{"sh", "-c", script, "sh", shmtop(t)[0], t.TempDir()}, harness.Program("spike", "100", "small")...))
	output := p.AwaitOutput("\n}", 1)
	_ = p.Stdin.Close()
	report := decode[runReport](t, output)
	wantMiB(t, "peak", report.Peak, 100, 150+report.uncertainMiB())
	if report.PeakSource != "vmhwm" {
		t.Errorf("got %+v", report)
	}
}

func TestRunDoesNotTakeFileCacheForNeed(t *testing.T) {
	file, err := os.CreateTemp("/var/tmp", "onecopy-test-") // on a disk even where /tmp is not
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.Remove(file.Name()) })
	if err := errors.Join(file.Truncate(scannedBytes), file.Close()); err != nil {
		t.Fatal(err)
	}
	const readTwice = `for pass in 1 2; do dd if="$0" of=/dev/null bs=20M; done`
	report, result := undisturbed(t, func() (runReport, harness.Result) {
		return startRun(t, "sh", "-c", readTwice, file.Name()).finish()
	})
	asked, _ := strconv.ParseInt(strings.TrimSuffix(report.SuggestedMem, "M"), 10, 64)
	wantMiB(t, "suggestion", asked*mib, 32, 63+2*report.uncertainMiB())
	if result.Code != 0 {
		t.Error(result.Stderr)
	}
	// When the file is mapped, it is part of the process's maximum RSS, and no sample has shown that it was a file.
	report, result = undisturbed(t, func() (runReport, harness.Result) {
		return startRunEvery(t, "1h", harness.Program("scan", file.Name())...).finish()
	})
	wantMiB(t, "peak", report.Peak, 0, 128+report.uncertainMiB())
	if result.Code != 0 {
		t.Error(result.Stderr)
	}
}
