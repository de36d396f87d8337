//go:build system

package windows

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/win"
)

// shareValue shares a value with so many MiB from Make, and so many from the heap. A third argument is a cache file.
func shareValue(args []string) error {
	made, _ := strconv.Atoi(args[0])
	onHeap, _ := strconv.Atoi(args[1])
	var opts []win.Option
	if len(args) > 2 {
		opts = append(opts, win.CacheFile(args[2], ""))
	}
	return comm.Run(func(ctx context.Context, world *comm.Comm) error {
		_, err := win.Share(ctx, world, func(_ context.Context, a *win.Arena) (parts [2][]byte, err error) {
			parts[0], err = win.Make[byte](a, made*size.MiB)
			parts[1] = make([]byte, onHeap*size.MiB)
			for i := 0; i < len(parts[1]); i += os.Getpagesize() {
				parts[1][i] = 1
			}
			return parts, err
		}, opts...)
		fmt.Println("the outcome is", err)
		return world.Barrier(ctx)
	})
}

// testValuesUnderLimit runs jobs under a limit of 100 MiB.
func testValuesUnderLimit(t *testing.T, inJob func([]string) []string) {
	job := func(made, onHeap string, flags ...string) []string {
		return inJob(harness.Launch(t, 2, harness.Program("share-value", made, onHeap), flags...))
	}
	wantFromBoth(t, job("56", "0"), "the outcome is <nil>")
	wantFromBoth(t, job("200", "0"), "rank 0: win.Make: not enough memory")
	wantFromBoth(t, job("0", "56"), "rank 0: not enough memory")
	wantFromBoth(t, job("56", "0", "--simulate-nodes", "2"), "rank 1: not enough memory")
}

func testCacheOnAFullDisk(t *testing.T) {
	dir := t.TempDir()
	harness.Check(t, unix.Mount("small", dir, "tmpfs", 0, "size=1m"))
	defer func() { harness.Check(t, unix.Unmount(dir, 0)) }()
	result := harness.Succeed(t, harness.Program("share-value", "2", "0", dir+"/cache"))
	harness.WantText(t, result.Stdout+result.Stderr, "the outcome is <nil>", "no space left on device")
	if left, _ := os.ReadDir(dir); len(left) != 0 {
		t.Errorf("%v are left", left)
	}
}
