package windows

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/shm"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/win"
)

// holdWindow prints its pid, allocates 64 MiB, under a name if it is given one, and holds them until rank 0 is told to end.
func holdWindow(args []string) error {
	return comm.Run(func(ctx context.Context, world *comm.Comm) error {
		fmt.Println("pid", os.Getpid())
		var opts []win.Option
		length := 64 * size.MiB
		if len(args) > 0 {
			opts, length = append(opts, win.ShmOpen(args[0])), size.MiB // containers have a small /dev/shm
		}
		w, err := win.AllocateShared[byte](ctx, world, length, opts...)
		if err != nil {
			return err
		}
		defer w.Close()
		if w.Local()[0] != 0 {
			return errors.New("the window is not new")
		}
		w.Local()[0] = 42
		if err := w.Fence(ctx); err != nil {
			return err
		}
		fmt.Println("holding")
		awaitLine()
		return w.Free(ctx)
	})
}

// startHolders returns a job of two ranks, and their pids.
func startHolders(t *testing.T, args ...string) (job *harness.Process, pids []int) {
	job = harness.Start(t, harness.Launch(t, 2, harness.Program("window", args...)))
	for line := range strings.Lines(job.AwaitOutput("pid ", 2)) {
		if pid, err := strconv.Atoi(strings.TrimSpace(strings.TrimPrefix(line, "pid "))); err == nil {
			pids = append(pids, pid)
		}
	}
	return job, pids
}

func killAll(t *testing.T, job *harness.Process, pids []int) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGKILL) // the launcher may have been faster
	}
	job.Signal(syscall.SIGKILL)
	job.Wait()
	for _, pid := range pids {
		harness.Eventually(t, "a killed rank holds nothing", func() bool {
			threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
			fds, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
			return len(threads) <= 1 && len(fds) == 0
		})
	}
}

func TestKilledJobLeavesNoSegment(t *testing.T) {
	for round := range 20 {
		job, pids := startHolders(t)
		if round%2 == 1 {
			job.AwaitOutput("holding", 2)
		}
		var segments []*syscall.Stat_t
		harness.Eventually(t, "the allocation has begun", func() bool {
			segments = append(heldSegments(pids[0]), heldSegments(pids[1])...)
			return len(segments) > 0
		})
		if segments[0].Nlink != 0 {
			t.Fatal("the segment has a name, which would outlive the job")
		}
		killAll(t, job, pids)
		for _, other := range heldSegments("[0-9]*") {
			if other.Ino == segments[0].Ino {
				t.Fatalf("round %d: a process still holds the segment", round)
			}
		}
	}
}

func TestNameOfAKilledJobCanBeUsedAgainAndThenGoes(t *testing.T) {
	name := "onecopy-test-" + rand.Text()
	t.Cleanup(func() { shm.RemoveStale() })
	job, pids := startHolders(t, name)
	job.AwaitOutput("holding", 2)

	rival := harness.Run(t, harness.Launch(t, 2, harness.Program("window", name)))
	if rival.Code == 0 || !strings.Contains(rival.Stderr, "a running process holds it") {
		t.Errorf("a second job with the same name ended with %+v", rival)
	}
	killAll(t, job, pids)
	harness.Succeed(t, harness.Launch(t, 2, harness.Program("window", name)))
	if _, err := os.Stat("/dev/shm/" + name); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("after a clean end, looking for the file gave %v", err)
	}
}

// surviveLoader has rank 0 killed while it loads. The others free an older window and load the table themselves.
func surviveLoader([]string) error {
	return comm.Run(func(ctx context.Context, world *comm.Comm) error {
		older, err := win.AllocateShared[byte](ctx, world, 1)
		if err != nil {
			return err
		}
		_, err = win.LoadOnce(ctx, world, size.MiB, func([]byte) error { return syscall.Kill(os.Getpid(), syscall.SIGKILL) })
		if death, ok := errors.AsType[*comm.RankFailedError](err); !ok || death.Rank != 0 {
			return fmt.Errorf("the loader's death gave %w", err)
		}
		if err := older.Free(ctx); err != nil {
			return err
		}
		survivors, err := world.Shrink(ctx)
		if err != nil {
			return err
		}
		table, err := win.Load(ctx, survivors, loadText("by a survivor"))
		if err != nil {
			return err
		}
		fmt.Printf("loaded %s\n", table.Data())
		return table.Close()
	})
}

func TestKilledLoaderIsAnErrorOnEveryOtherRank(t *testing.T) {
	// Rank 0's shell outlives it, which keeps the launcher from ending the job.
	wrapped := append([]string{"sh", "-c", `"$@" || read line`, "sh"}, harness.Program("survive")...)
	harness.Start(t, harness.Launch(t, 4, wrapped)).AwaitOutput("loaded by a survivor", 3)
}

// readSegment prints a named segment's first byte. With a second argument it has no addresses left to map it at.
func readSegment(args []string) error {
	segment, err := shm.Open(args[0])
	if err != nil {
		return err
	}
	defer segment.Close()
	if len(args) > 1 {
		if err := syscall.Setrlimit(syscall.RLIMIT_AS, &syscall.Rlimit{}); err != nil {
			return err
		}
	}
	data, err := segment.Map(shm.ReadOnly)
	if err == nil {
		fmt.Println(data[0])
	}
	return err
}

func TestReadersThatComeAndGoLeaveTheWindowAlone(t *testing.T) {
	name := "onecopy-test-" + rand.Text()
	job, _ := startHolders(t, name)
	job.AwaitOutput("holding", 2)
	first := harness.Succeed(t, harness.Program("read", name))
	failed := harness.Run(t, harness.Program("read", name, "badly"))
	last := harness.Succeed(t, harness.Program("read", name))
	if first.Stdout != "42\n" || failed.Code == 0 || last.Stdout != "42\n" {
		t.Errorf("the readers ended with %+v, %+v and %+v", first, failed, last)
	}
	proceed(t, job)
	if result := job.Wait(); result.Code != 0 {
		t.Errorf("the job ended with %+v", result)
	}
}

func TestLaunchRemovesTheNamedSegmentOfAKilledJob(t *testing.T) {
	name := "onecopy-test-" + rand.Text()
	job, _ := startHolders(t, name)
	job.AwaitOutput("holding", 2)
	job.Signal(syscall.SIGKILL)
	harness.Eventually(t, "the file is gone", func() bool {
		_, err := os.Stat("/dev/shm/" + name)
		return errors.Is(err, fs.ErrNotExist)
	})
}
