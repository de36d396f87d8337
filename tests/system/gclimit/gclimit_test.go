//go:build system

// Package gclimit tests that Go's garbage collector keeps a job within a real cgroup's limit.
package gclimit

import (
	"context"
	"fmt"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/win"
)

// garbage is what each process allocates and drops.
const garbage = 96 * size.MiB

func TestMain(m *testing.M) {
	harness.Main(m, harness.Programs{"ranks": ranks, "in-turn": inTurn, "named": named, "limit": printLimit})
}

func touched(bytes int) []byte {
	memory := make([]byte, bytes)
	for i := 0; i < bytes; i += os.Getpagesize() {
		memory[i] = 1
	}
	return memory
}

var dropped []byte

// churn allocates garbage beside a live heap of the given size, which it returns. It fails if the collector thrashes.
func churn(mebibytes string) ([]byte, error) {
	count, err := strconv.Atoi(mebibytes)
	live := touched(count * size.MiB)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	const piece = 64 * size.KiB
	for range garbage / piece {
		dropped = touched(piece)
	}
	runtime.ReadMemStats(&after)
	if cycles := after.NumGC - before.NumGC; cycles > garbage/size.MiB {
		err = fmt.Errorf("%d collections for %s", cycles, size.Format(garbage))
	}
	return live, err
}

// ranks loads a table of args[0] MiB. Rank r then calls churn with a live heap of args[1+r] MiB.
func ranks(args []string) error {
	return comm.Run(func(ctx context.Context, world *comm.Comm) error {
		mebibytes, _ := strconv.Atoi(args[0])
		table, err := win.LoadOnce(ctx, world, mebibytes*size.MiB, func([]byte) error { return nil })
		if err != nil {
			return err
		}
		defer table.Close()
		live, err := churn(args[1+world.Rank()])
		defer runtime.KeepAlive(live)
		if err != nil {
			return err
		}
		return world.Barrier(ctx)
	})
}

// inTurn has rank 0 drop a large heap and wait, while rank 1 slowly needs that memory.
func inTurn([]string) error {
	return comm.Run(func(ctx context.Context, world *comm.Comm) error {
		if world.Rank() == 0 {
			touched(100 * size.MiB)
			runtime.GC()
		}
		if err := world.Barrier(ctx); err != nil {
			return err
		}
		var live [][]byte
		for range 120 * world.Rank() {
			live = append(live, touched(size.MiB))
		}
		defer runtime.KeepAlive(live)
		return world.Barrier(ctx)
	})
}

// named is like ranks, for one process without a communicator.
func named(args []string) error {
	mebibytes, _ := strconv.Atoi(args[0])
	table, err := win.LoadNamed(context.Background(), "collector", func(_ context.Context, alloc win.Alloc[byte]) error {
		_, err := alloc(mebibytes * size.MiB)
		return err
	})
	if err != nil {
		return err
	}
	defer table.Close()
	_, err = churn(args[1])
	return err
}

// printLimit sets the limit in args, if any, after joining. It prints the limit that holds after a load.
func printLimit(args []string) error {
	return comm.Run(func(ctx context.Context, world *comm.Comm) error {
		for _, arg := range args {
			limit, _ := strconv.ParseInt(arg, 10, 64)
			debug.SetMemoryLimit(limit)
		}
		table, err := win.LoadOnce(ctx, world, 2*size.MiB, func([]byte) error { return nil })
		if err != nil {
			return err
		}
		fmt.Print(debug.SetMemoryLimit(-1))
		return table.Close()
	})
}

// inJob returns a command that runs in a child of a new cgroup with a limit, as under Slurm.
func inJob(t *testing.T, limit string, command []string) []string {
	job, err := os.MkdirTemp("/sys/fs/cgroup", "job")
	harness.Check(t, err)
	harness.Check(t, os.Mkdir(job+"/task", 0o755))
	harness.Check(t, os.WriteFile(job+"/memory.max", []byte(limit), 0o644))
	return append([]string{"sh", "-c", `echo $$ >"$0" && exec "$@"`, job + "/task/cgroup.procs"}, command...)
}

// The jobs are sized so that the OOM killer would end them if they ran with GOMEMLIMIT=off.
func TestJobsFitTheirCgroup(t *testing.T) {
	if !guest.Enter(t, guest.Options{Commands: []string{"cmd/launch"}}) {
		return
	}
	t.Run("unequal ranks", func(t *testing.T) {
		harness.Succeed(t, inJob(t, "260M", harness.Launch(t, 3, harness.Program("ranks", "40", "100", "20", "5"))))
	})
	t.Run("a waiting rank gives its garbage back", func(t *testing.T) {
		harness.Succeed(t, inJob(t, "200M", harness.Launch(t, 2, harness.Program("in-turn"))))
	})
	t.Run("no communicator", func(t *testing.T) {
		harness.Succeed(t, inJob(t, "200M", harness.Program("named", "75", "80")))
	})
	t.Run("huge pages", func(t *testing.T) {
		show := harness.Launch(t, 1, []string{"sh", "-c", `echo $GODEBUG $ONECOPY_WITHOUT_THP $(grep THP_enabled /proc/self/status)`})
		for _, c := range []struct{ limit, godebug, want string }{
			{"200M", "gctrace=0", "gctrace=0,disablethp=1 THP_enabled: 1\n"},
			{"200M", "disablethp=0", "disablethp=0 THP_enabled: 1\n"},
			{"1G", "", "THP_enabled: 1\n"},
		} {
			if got := harness.Succeed(t, inJob(t, c.limit, show), "GODEBUG="+c.godebug).Stdout; got != c.want {
				t.Errorf("within %s: got %q; want %q", c.limit, got, c.want)
			}
		}
	})
	t.Run("other limits stand", func(t *testing.T) {
		for _, c := range []struct {
			want    int64
			command []string
		}{
			{math.MaxInt64, harness.Program("limit")},
			{math.MaxInt64, inJob(t, "200M", append([]string{"env", "GOMEMLIMIT=off"}, harness.Program("limit")...))},
			{123456789, inJob(t, "200M", harness.Program("limit", "123456789"))},
		} {
			if got := harness.Succeed(t, c.command).Stdout; got != fmt.Sprint(c.want) {
				t.Errorf("%q: got a limit of %s; want %d", c.command, got, c.want)
			}
		}
	})
}
