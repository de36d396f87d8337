package agent

import (
	"os"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/headroom"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/internal/thp"
)

// Transparent huge pages cost each Go process about 5 MiB that its runtime does not count. launch avoids them where
// that is a noticeable part of a cgroup's memory limit: in the controller if the limit is below smallJob, and in the
// ranks' heaps if the limit is below smallRank for each rank.
const (
	smallJob  = 2 * size.GiB
	smallRank = 256 * size.MiB
)

// shouldAvoidHugePages reports whether the kernel uses huge pages without being asked, and the cgroup's memory limit is
// below limit.
func shouldAvoidHugePages(limit int64) bool {
	if !thp.AreAutomatic() {
		return false
	}
	room, limited := headroom.Own().InCgroups()
	return limited && room.Limit < limit
}

// RestartIfMemoryIsShort re-executes launch without huge pages if its cgroup's memory limit is small. It must be called
// before any input is read.
func RestartIfMemoryIsShort() {
	if thp.Restarted() {
		// The runtime has mapped its memory by now, and the programs that launch starts must not inherit the setting.
		thp.Allow()
	} else if shouldAvoidHugePages(smallJob) {
		thp.Restart()
	}
}

// WithoutHugePages calls start with huge pages disabled, so that the reaper and the agent inherit that setting. It
// reports whether the agent must enable huge pages again for the ranks.
func WithoutHugePages(start func() error) (restore bool, err error) {
	if !thp.AreAutomatic() {
		return false, start()
	}
	thp.Disable()
	defer thp.Allow()
	return true, start()
}

// heapSettings returns the environment settings that keep huge pages out of the Go heaps of a node's ranks, if memory
// is short. Unlike thp.Disable, these settings still allow huge pages for windows and for other languages.
func heapSettings(ranks int) []string {
	godebug := os.Getenv("GODEBUG")
	if strings.Contains(godebug, "disablethp=") || !shouldAvoidHugePages(int64(ranks)*smallRank) {
		return nil
	}
	return []string{"GODEBUG=" + strings.TrimPrefix(godebug+",disablethp=1", ",")}
}
