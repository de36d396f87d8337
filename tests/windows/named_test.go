package windows

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/win"
)

// holdNamed asks for a table and holds it until told to end. As the loader it waits to be told, and then acts
// as its second argument says: it fails, panics, or stores that text.
func holdNamed(args []string) error {
	fmt.Println("asking")
	table, err := win.LoadNamed(context.Background(), args[0], func(_ context.Context, alloc win.Alloc[byte]) error {
		data, err := alloc(len(args[1]))
		if err != nil {
			return err
		}
		copy(data, args[1])
		fmt.Println("loading")
		awaitLine()
		switch args[1] {
		case "fail":
			return errors.New("no luck")
		case "panic":
			panic("no luck")
		}
		return nil
	})
	if err != nil {
		return err
	}
	defer table.Close()
	fmt.Printf("holding %s\n", table.Data())
	awaitLine()
	return nil
}

func proceed(t *testing.T, p *harness.Process) {
	t.Helper()
	_, err := p.Stdin.Write([]byte("\n"))
	harness.Check(t, err)
}

// startWaiter starts a process, and returns once it has a socket with which to wait for the loader.
func startWaiter(t *testing.T, name, text string) *harness.Process {
	p := harness.Start(t, harness.Program("named", name, text))
	p.AwaitOutput("asking", 1)
	harness.Eventually(t, "the process waits for the loader", func() bool {
		fds, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.Pid))
		return slices.ContainsFunc(fds, func(fd string) bool {
			target, _ := os.Readlink(fd)
			return strings.HasPrefix(target, "socket:")
		})
	})
	return p
}

func startLoader(t *testing.T, name, text string) *harness.Process {
	p := harness.Start(t, harness.Program("named", name, text))
	p.AwaitOutput("loading", 1)
	return p
}

func loadText(text string) func(context.Context, win.Alloc[byte]) error {
	return func(_ context.Context, alloc win.Alloc[byte]) error {
		data, err := alloc(len(text))
		copy(data, text)
		return err
	}
}

func TestNamedTableLivesAsLongAsAnyHolder(t *testing.T) {
	name := rand.Text()
	first := startLoader(t, name, "first")
	second := startWaiter(t, name, "second")
	proceed(t, first)
	first.AwaitOutput("holding first", 1)
	second.AwaitOutput("holding first", 1)
	if onlySegment(t, first.Pid).Ino != onlySegment(t, second.Pid).Ino {
		t.Error("there are two copies")
	}

	first.Signal(syscall.SIGKILL)
	first.Wait()
	third := harness.Start(t, harness.Program("named", name, "third"))
	third.AwaitOutput("holding first", 1)

	for _, holder := range []*harness.Process{second, third} {
		proceed(t, holder)
		holder.Wait()
	}
	startLoader(t, name, "fourth")
}

func TestWaiterTakesOverFromALoaderThatDoesNotFinish(t *testing.T) {
	for fate, complaint := range map[string]string{"fail": "no luck", "panic": "panicked at ", "killed": ""} {
		t.Run(fate, func(t *testing.T) {
			name := rand.Text()
			loader := startLoader(t, name, fate)
			waiter := startWaiter(t, name, "second")
			if fate == "killed" {
				loader.Signal(syscall.SIGKILL)
			} else {
				proceed(t, loader)
			}
			if result := loader.Wait(); result.Code == 0 || !strings.Contains(result.Stderr, complaint) {
				t.Errorf("the loader ended with %+v", result)
			}
			proceed(t, waiter)
			waiter.AwaitOutput("holding second", 1)
		})
	}
}

func TestManyWhoAskAtOnceLoadOnce(t *testing.T) {
	name := rand.Text()
	var loads atomic.Int32
	var askers sync.WaitGroup
	for range 50 {
		askers.Go(func() {
			table, err := win.LoadNamed(t.Context(), name, func(ctx context.Context, alloc win.Alloc[byte]) error {
				loads.Add(1)
				return loadText("once")(ctx, alloc)
			})
			if err != nil {
				t.Error(err)
				return
			}
			t.Cleanup(func() { harness.Check(t, table.Close()) })
			if string(table.Data()) != "once" || !storeFaults(table.Data()) {
				t.Errorf("the table holds %q, or can be written", table.Data())
			}
		})
	}
	askers.Wait()
	if loads.Load() != 1 {
		t.Errorf("the table was loaded %d times", loads.Load())
	}
}

func TestNamedTableRefusesAnotherElementType(t *testing.T) {
	name := rand.Text()
	table, err := win.LoadNamed(t.Context(), name, loadText("bytes"))
	harness.Check(t, err)
	defer table.Close()
	_, err = win.LoadNamed(t.Context(), name, func(context.Context, win.Alloc[int8]) error { return errors.New("loaded again") })
	wantError(t, err, name, `"uint8"`, `"int8"`)
	onlySegment(t, "self")
}

func TestNamedTableRefusesFieldsInAnotherOrder(t *testing.T) {
	type xy = struct{ X, Y int32 }
	type yx = struct{ Y, X int32 }
	name := rand.Text()
	table, err := win.LoadNamed(t.Context(), name, func(_ context.Context, alloc win.Alloc[xy]) error {
		_, err := alloc(1)
		return err
	})
	harness.Check(t, err)
	defer table.Close()
	_, err = win.LoadNamed(t.Context(), name, func(context.Context, win.Alloc[yx]) error { return errors.New("loaded again") })
	wantError(t, err, "X int32; Y int32", "Y int32; X int32")
}

func TestWaitingForANamedTableCanBeCancelled(t *testing.T) {
	name := rand.Text()
	loader := startLoader(t, name, "slow")
	// On a busy machine the context may end before the wait has begun.
	harness.Eventually(t, "the error names the loader", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout/5000)
		defer cancel()
		_, err := win.LoadNamed(ctx, name, loadText("quick"))
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v", err)
		}
		return strings.Contains(err.Error(), fmt.Sprintf("waiting for process %d ", loader.Pid))
	})
}

func TestNamedTableWithTooFewDescriptorsIsAnError(t *testing.T) {
	name := rand.Text()
	holder := startLoader(t, name, "held")
	proceed(t, holder)
	holder.AwaitOutput("holding", 1)
	// A newcomer needs its socket, the segment and the listener.
	for spare := range 4 {
		withSpareDescriptors(t, spare, func() {
			table, err := win.LoadNamed(t.Context(), name, loadText("mine"))
			if spare < 3 {
				wantError(t, err, "too many open files")
				return
			}
			harness.Check(t, err)
			defer table.Close()
			if string(table.Data()) != "held" {
				t.Errorf("the table holds %q", table.Data())
			}
		})
	}
}

func TestLoaderThatMisusesAllocIsAnError(t *testing.T) {
	for complaint, load := range map[string]func(context.Context, win.Alloc[byte]) error{
		"without calling alloc": func(context.Context, win.Alloc[byte]) error { return nil },
		"is negative": func(_ context.Context, alloc win.Alloc[byte]) error {
			_, _ = alloc(-1)
			return nil
		},
		"only once": func(ctx context.Context, alloc win.Alloc[byte]) error {
			return errors.Join(loadText("one")(ctx, alloc), loadText("two")(ctx, alloc))
		},
	} {
		_, err := win.LoadNamed(t.Context(), rand.Text(), load)
		wantError(t, err, complaint)
		if held := heldSegments("self"); len(held) != 0 {
			t.Errorf("%s: %d segments are left", complaint, len(held))
		}
	}
}
