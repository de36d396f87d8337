package agent

import (
	"os"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/headroom"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/internal/thp"
)

// Transparent huge pages cost each Go process about 5 MiB that its runtime does not count. They are avoided where that
// is a real part of a cgroup's limit: in launch itself below smallJob, and in the ranks' heaps below smallRank for each.
const (
	smallJob  = 2 * size.GiB
	smallRank = 256 * size.MiB
)

func hugePagesCrowd(limit int64) bool {
	if !thp.AreAutomatic() {
		return false
	}
	room, limited := headroom.Own().InCgroups()
	return limited && room.Limit < limit
}

// RestartIfMemoryIsShort starts launch again without huge pages. It must be called before any input is read.
func RestartIfMemoryIsShort() {
	if thp.Restarted() {
		thp.Allow() // the runtime has its pages by now, and the programs that launch starts must not inherit the setting
	} else if hugePagesCrowd(smallJob) {
		thp.Restart()
	}
}

// WithoutHugePages runs a function that starts the reaper, so that it and the agent get no huge pages.
// It reports whether the agent must allow them again for the ranks.
func WithoutHugePages(start func() error) (restore bool, err error) {
	if !thp.AreAutomatic() {
		return false, start()
	}
	thp.Disable()
	defer thp.Allow()
	return true, start()
}

// heapSettings returns what so many ranks need in their environment to keep huge pages out of Go's heap.
// Unlike thp.Disable, that leaves them to windows and to other languages.
func heapSettings(ranks int) []string {
	godebug := os.Getenv("GODEBUG")
	if strings.Contains(godebug, "disablethp=") || !hugePagesCrowd(int64(ranks)*smallRank) {
		return nil
	}
	return []string{"GODEBUG=" + strings.TrimPrefix(godebug+",disablethp=1", ",")}
}
