//go:build system

// Package windows tests shared arrays against real cgroups, NUMA nodes, kernel settings and other languages.
package windows

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/win"
)

func TestMain(m *testing.M) {
	harness.Main(m, harness.Programs{"allocate": allocate, "count": count, "cache": fillCache, "named": holdNamed, "share-value": shareValue})
}

func write(t *testing.T, path, text string) {
	t.Helper()
	harness.Check(t, os.WriteFile(path, []byte(text), 0o644))
}

// allocate tries a window, in which each rank has so many MiB, and prints the outcome. It then does the same with 1 MiB.
func allocate(args []string) error {
	flags := flag.NewFlagSet("allocate", flag.ExitOnError)
	mebibytes := flags.Int("each", 0, "MiB in each rank's part")
	pin := flags.Bool("pin", false, "run rank i on CPU i, and print where its part lies")
	flags.BoolFunc("old", "refuse the advice that Linux 5.10 lacks", func(string) error { return refuseNewAdvice() })
	var opts []win.Option
	for name, option := range map[string]win.Option{
		"named": win.ShmOpen("window"), "interleave": win.Interleave(), "small": win.NoHugePages(), "huge": win.RequireHugePages(),
	} {
		flags.BoolFunc(name, "use this option", func(string) error { opts = append(opts, option); return nil })
	}
	if err := flags.Parse(args); err != nil {
		return err
	}
	return comm.Run(func(ctx context.Context, world *comm.Comm) error {
		if *pin {
			if err := pinProcess(world.Rank()); err != nil {
				return err
			}
		}
		w, err := win.AllocateShared[byte](ctx, world, *mebibytes*size.MiB, opts...)
		if err != nil {
			fmt.Println("refused:", err)
			w, err = win.AllocateShared[byte](ctx, world, size.MiB)
			if err != nil {
				return err
			}
			fmt.Println("the next one works")
			return w.Free(ctx)
		}
		// Rank 0 touches everything first, which would put it all on one NUMA node if it were not reserved.
		for turn := range world.Size() {
			for all, i := w.All(), 0; turn == world.Rank() && i < len(all); i += os.Getpagesize() {
				all[i]++
			}
			if err := w.Fence(ctx); err != nil {
				return err
			}
		}
		fmt.Printf("written in pages of %s, with %s mapped huge\n", size.Format(w.PageSize()), size.Format(mappedHuge()))
		if *pin {
			fmt.Printf("local: %d%%\n", percentOn(world.Rank(), w.Local()))
		}
		return w.Free(ctx)
	})
}

func pinProcess(cpu int) error {
	var only unix.CPUSet
	only.Set(cpu)
	threads, err := procfs.AllThreads(os.Getpid())
	for _, thread := range threads {
		if err == nil {
			err = unix.SchedSetaffinity(thread.PID, &only)
		}
	}
	return err
}

// percentOn asks the kernel how much of data lies on a NUMA node.
func percentOn(node int, data []byte) int {
	const nodeOfAddress = 1 | 2 // MPOL_F_NODE | MPOL_F_ADDR
	answer, err := unix.Mmap(-1, 0, 4, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		panic(err)
	}
	on, samples := 0, 0
	for i := 0; i < len(data); i += 17 * os.Getpagesize() { // an odd stride, so as to meet both halves of an interleaving
		_, _, errno := unix.Syscall6(unix.SYS_GET_MEMPOLICY, elem.Address(answer), 0, 0, elem.Address(data[i:]), nodeOfAddress, 0)
		if errno != 0 {
			panic(errno)
		}
		samples++
		if int(elem.Slice[int32](answer)[0]) == node {
			on++
		}
	}
	return 100 * on / samples
}

// mappedHuge returns how much shared memory the kernel has mapped in huge pages here.
func mappedHuge() (bytes int) {
	rollup, _ := os.ReadFile("/proc/self/smaps_rollup")
	for line := range strings.Lines(string(rollup)) {
		if f := strings.Fields(line); f[0] == "ShmemPmdMapped:" || strings.HasSuffix(f[0], "_Hugetlb:") {
			kibibytes, _ := strconv.Atoi(f[1])
			bytes += kibibytes * size.KiB
		}
	}
	return bytes
}

// twoRanks returns the command line that runs allocate on two ranks, as the guest's ordinary user.
func twoRanks(t *testing.T, flags ...string) []string {
	return guest.AsUser(harness.Launch(t, 2, harness.Program("allocate", flags...)))
}

// wantFromBoth runs a job of two ranks, each of which must print all the texts.
func wantFromBoth(t *testing.T, command []string, texts ...string) string {
	t.Helper()
	output := harness.Succeed(t, command).Stdout
	t.Log(output)
	for _, text := range texts {
		if strings.Count(output, text) != 2 {
			t.Errorf("both ranks should have printed %q", text)
		}
	}
	return output
}

var withLaunch = []string{"cmd/launch"}

func TestOnCgroupV2(t *testing.T) {
	if !guest.Enter(t, guest.Options{Commands: withLaunch}) {
		return
	}
	t.Run("memory.max", func(t *testing.T) { testLimit(t, "/sys/fs/cgroup", "memory.max") })
	t.Run("memory.high", func(t *testing.T) { testLimit(t, "/sys/fs/cgroup", "memory.high") })
	t.Run("small dev shm", testSmallDevShm)
	t.Run("cache file on a full disk", testCacheOnAFullDisk)
	t.Run("NUMA placement", testPlacement)
	t.Run("huge pages", testHugePages)
	t.Run("two users", testUsersAreKeptApart)
	t.Run("many handovers", testManyHandovers)
}

func TestOnCgroupV1(t *testing.T) {
	if guest.Enter(t, guest.Options{Commands: withLaunch, CgroupV1: true}) {
		testLimit(t, "/sys/fs/cgroup/memory", "memory.limit_in_bytes")
	}
}
