package accounting

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/procfile"
)

// nodeCounters is the part of /proc/meminfo that a scan needs, in bytes. A figure that the kernel omits is 0.
type nodeCounters struct {
	memory, shared  int64
	reclaimableSlab int64
	// kernel is unreclaimable slab and kernel stacks.
	kernel int64
	// unaccounted is the memory in use that has no line in meminfo. It includes the pages in pipes and sockets.
	unaccounted int64
	swapInUse   bool
}

func (s *scan) readNode() nodeCounters {
	text, _ := os.ReadFile(s.root + "/meminfo") // hidden by subset=pid, and then every figure is 0
	info := procfile.Meminfo(text)
	node := nodeCounters{
		memory: info.Sum("MemTotal"), shared: info.Sum("Shmem"), reclaimableSlab: info.Sum("SReclaimable"),
		kernel: info.Sum("SUnreclaim", "KernelStack"), swapInUse: info.Sum("SwapFree") < info.Sum("SwapTotal"),
	}
	node.unaccounted = node.memory - node.kernel - node.reclaimableSlab -
		info.Sum("MemFree", "Active", "Inactive", "Unevictable", "PageTables")
	return node
}

// perCPUFree returns the free memory on the kernel's per-CPU page lists, which meminfo counts as in use.
func (s *scan) perCPUFree() (bytes int64) {
	zones, _ := os.ReadFile(s.root + "/zoneinfo") // hidden by subset=pid
	for line := range strings.Lines(string(zones)) {
		if pages, found := strings.CutPrefix(strings.TrimSpace(line), "count:"); found {
			bytes += int64(procfile.LeadingNumber([]byte(pages))) * int64(os.Getpagesize())
		}
	}
	return bytes
}

// networkBuffers returns the memory of all TCP and UDP sockets on the node.
func (s *scan) networkBuffers() (bytes int64) {
	stat, err := s.fs.NetSockstat()
	if err != nil {
		return 0
	}
	for _, protocol := range stat.Protocols {
		if protocol.Mem != nil {
			bytes += int64(*protocol.Mem) * int64(os.Getpagesize())
		}
	}
	return bytes
}

// clockTick is the unit of times in /proc, on every architecture that Go supports.
const clockTick = 10 * time.Millisecond

func bootTime() time.Time {
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) // every Linux has this clock
	return time.Now().Add(-time.Duration(uptime.Nano()))
}

// startTime returns a time just before a process started. It is one tick early, because files are stamped by a coarse
// clock, and a file that the process created must not seem older than the process.
func startTime(boot time.Time, ticks uint64) time.Time {
	return boot.Add(time.Duration(ticks)*clockTick - clockTick)
}

// unheldBounds is used to divide the shared memory that no process holds into files in a tmpfs and other shared memory.
// The kernel's counters give only the sum of the two.
type unheldBounds struct {
	// inTmpfs is what the mounted tmpfs file systems hold, and elsewhere is the rest of the node's shared memory.
	inTmpfs, elsewhere int64
	// detached has the bytes of the System V segments that no process has attached, by the owner's uid.
	detached map[int]int64
}

func (s *scan) readUnheldBounds() unheldBounds {
	bounds := unheldBounds{detached: map[int]int64{}}
	mounts, _ := s.fs.GetMounts() // without them, nothing is known to be a file
	seen := map[string]bool{}
	for _, mount := range mounts {
		var stat unix.Statfs_t
		if mount.FSType != "tmpfs" || seen[mount.MajorMinorVer] {
			continue
		}
		// Check that the path still leads to this tmpfs. Another mount may cover it, and if that is a dead network
		// mount, statfs would hang.
		if top, ok := statFile(s.root + "/self/root" + mount.MountPoint); ok && deviceName(top.device) == mount.MajorMinorVer &&
			unix.Statfs(top.path, &stat) == nil {
			seen[mount.MajorMinorVer] = true
			bounds.inTmpfs += int64(stat.Blocks-stat.Bfree) * stat.Bsize
		}
	}
	bounds.elsewhere = max(0, s.node().shared-bounds.inTmpfs)
	for _, row := range s.readSysV() {
		if row.attached == 0 {
			bounds.detached[row.UID] += row.Allocated
		}
	}
	return bounds
}

func deviceName(device uint64) string {
	return fmt.Sprintf("%d:%d", unix.Major(device), unix.Minor(device))
}

// tmpfsPart estimates how much of a job's unheld shared memory is files in a tmpfs. unsized is the length of the job's
// mappings that may have pages which smaps does not show.
func (b unheldBounds) tmpfsPart(unheld, unsized int64, uid int) int64 {
	other := min(unsized+b.detached[uid], b.elsewhere+Tolerance(0)) // the node's counter lags
	return max(0, min(unheld-other, b.inTmpfs))
}
