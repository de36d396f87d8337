package comm_test

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/race"
)

// These tests measure the whole process, so none of them is parallel.

func descriptors(t *testing.T) []int {
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Error(err)
	}
	fds := make([]int, len(entries))
	for i, entry := range entries {
		fds[i], _ = strconv.Atoi(entry.Name())
	}
	return fds
}

func TestAJobLeavesNoGoroutineDescriptorOrSegment(t *testing.T) {
	setting{"mixed", 0}.run(t, 3, func(*rank) {}) // the runtime opens its poller
	goroutines, fds := runtime.NumGoroutine(), len(descriptors(t))
	for _, dead := range []int{comm.Undefined, 1} {
		runIn(t, settings(comm.DefaultRecvBudget, 0), 4, func(r *rank) {
			r.works(r.made(r.Dup(r.ctx)))
			comm.Issend(r.Comm, pattern(0, long), r.next(), 0)
			r.meet("busy")
			if r.Rank() == dead {
				r.die()
			}
		})
	}
	if left := len(descriptors(t)) - fds; left > 0 {
		t.Errorf("%d descriptors are left", left)
	}
	if maps, err := os.ReadFile("/proc/self/maps"); err != nil || strings.Contains(string(maps), "onecopy-messages") {
		t.Errorf("a segment is still mapped: %v\n%s", err, maps)
	}
	for start := time.Now(); runtime.NumGoroutine() > goroutines; time.Sleep(time.Millisecond) {
		if time.Since(start) > time.Second { // enough for a goroutine that has finished its work to exit
			stacks := make([]byte, 1<<20)
			t.Fatalf("goroutines are left:\n%s", stacks[:runtime.Stack(stacks, true)])
		}
	}
}

func bytesOverTCP(t *testing.T) (total int) {
	for _, fd := range descriptors(t) {
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			total += int(info.Bytes_received)
		}
	}
	return total
}

func TestABroadcastEntersEachNodeOnce(t *testing.T) {
	const ranks, nodes, bytes = 7, 3, 1 << 20
	for _, s := range []setting{{"mixed", comm.DefaultRecvBudget}, {"shuffled", 0}} {
		s.run(t, ranks, func(r *rank) {
			buf := make([]byte, bytes)
			for root := range ranks {
				before := bytesOverTCP(t)
				r.meet("before" + strconv.Itoa(root))
				r.must(comm.Bcast(r.ctx, r.Comm, buf, root))
				r.meet("after" + strconv.Itoa(root))
				crossed := bytesOverTCP(t) - before
				r.check(crossed/bytes == nodes-1, "from root %d, %d bytes crossed the network", root, crossed)
			}
			r.meet("measured")
		})
	}
}

func TestSmallCollectivesAndMessagesAllocateNothing(t *testing.T) {
	const rounds = 300
	// In a cgroup with a memory limit, the library reads the cgroup to adjust Go's memory limit, and those reads allocate.
	// Setting a limit of our own turns that off.
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(math.MaxInt64 - 1))
	for _, s := range settings(comm.DefaultRecvBudget) {
		s.run(t, 5, func(r *rank) {
			sum, got, matrix := []float64{1}, []float64{0}, make([]float64, 4)
			round := func() {
				if r.Barrier(r.ctx) != nil || errorOf(comm.Sendrecv(r.ctx, r.Comm, sum, r.next(), 0, got, r.previous(), 0)) != nil ||
					comm.Allreduce(r.ctx, r.Comm, sum, got, comm.Sum) != nil || comm.Allreduce(r.ctx, r.Comm, got, got, comm.Max) != nil {
					r.check(false, "a round failed")
				}
				column := comm.Subarray{Shape: []int{2, 2}, Start: []int{0, 1}, Size: []int{2, 1}}
				if comm.SendSubarray(r.ctx, r.Comm, matrix, column, r.next(), 0) != nil ||
					errorOf(comm.RecvSubarray(r.ctx, r.Comm, matrix, column, r.previous(), 0)) != nil {
					r.check(false, "a column failed")
				}
			}
			if r.Rank() > 0 {
				for range rounds + 1 {
					round()
				}
			} else if allocations := testing.AllocsPerRun(rounds, round); allocations > 0 && !race.Enabled {
				// Under the race detector pools lose items on purpose.
				t.Errorf("%s: the ranks allocate %v times in a round", s.links, allocations)
			}
			r.meet("measured")
		})
	}
}
