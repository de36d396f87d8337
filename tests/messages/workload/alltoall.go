package workload

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// AllToAll has every rank send every other rank enough small, medium and large messages to wrap around the ring buffers. It
// reports the most shared memory that the library then holds on any node, in bytes per rank of that node.
var AllToAll = Define("all-to-all", func(ctx context.Context, world *comm.Comm, _ None) (int, error) {
	rank, ranks := world.Rank(), world.Size()
	out, in := make([]int32, 512*size.KiB/4), make([]int32, 512*size.KiB/4)
	// The first batch fills the wide areas that busy senders lease. The later batches would fill them only by chance.
	for _, batch := range []struct{ count, bytes int }{{32, 16 * size.KiB}, {256, 8}, {64, size.KiB}, {1, 512 * size.KiB}} {
		for distance := 1; distance < ranks; distance++ {
			sends := make([]comm.Request, batch.count)
			message := stamp(out[:batch.bytes/4], rank, distance)
			for i := range sends {
				sends[i] = comm.Isend(world, message, (rank+distance)%ranks, 0)
			}
			for range sends {
				if err := recvStamped(ctx, world, in[:len(message)], (rank+ranks-distance)%ranks, 0, distance); err != nil {
					return 0, err
				}
			}
			if err := comm.WaitAll(ctx, sends); err != nil {
				return 0, err
			}
		}
	}
	node, err := world.SplitShared(ctx)
	if err := errors.Join(err, world.Barrier(ctx)); err != nil {
		return 0, err
	}
	held := []int{segmentBytes() / node.Size()}
	if held[0] == 0 {
		return 0, errors.New("found no segment")
	}
	err = comm.Allreduce(ctx, world, held, held, comm.Max)
	return held[0], err
})

// segmentBytes returns the resident size of the segments that this process holds, whoever touched their pages.
func segmentBytes() (total int) {
	for _, path := range must(filepath.Glob("/proc/self/fd/*")) {
		var stat unix.Stat_t
		if target, _ := os.Readlink(path); strings.HasPrefix(target, "/memfd:") && unix.Stat(path, &stat) == nil {
			total += int(stat.Blocks) * 512
		}
	}
	return total
}
