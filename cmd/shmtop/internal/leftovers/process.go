package leftovers

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/procfile"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const clockTick = 10 * time.Millisecond // USER_HZ is 100 on every architecture that Go supports

// startTime converts a process's start, in clock ticks since boot, to the time of day.
func startTime(ticks uint64) time.Time {
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) // every Linux has this clock
	return time.Now().Add(time.Duration(ticks)*clockTick - time.Duration(uptime.Nano()))
}

// firstStepDaemon returns the pid and start of the oldest slurmstepd in a job's cgroup. The pid is 0 if there is none.
// Other processes do not show when the job began, since pam_slurm_adopt moves older ones into it.
func firstStepDaemon(job cgroup.Group) (pid int, started time.Time) {
	buffer := make(procfile.Buffer, size.KiB)
	for _, group := range job.Subtree() {
		for _, member := range group.PIDs() {
			stat, alive := buffer.ReadStat("/proc/" + strconv.Itoa(member))
			if alive && stat.Name == "slurmstepd" && (pid == 0 || startTime(stat.Started).Before(started)) {
				pid, started = member, startTime(stat.Started)
			}
		}
	}
	return pid, started
}

// hasProcessOutside reports whether a user has a process outside a job's cgroup, such as a login shell or another job.
func hasProcessOutside(uid int, job cgroup.Group) bool {
	dirs, _ := filepath.Glob("/proc/[0-9]*") // the pattern is valid
	buffer := make(procfile.Buffer, 4*size.KiB)
	for _, dir := range dirs {
		var stat unix.Stat_t
		if unix.Stat(dir, &stat) != nil || int(stat.Uid) != uid || dir == "/proc/"+strconv.Itoa(os.Getpid()) {
			continue
		}
		process, alive := buffer.ReadStat(dir)
		if !alive || process.Virtual == 0 && process.Threads <= 1 { // a kernel thread or a zombie
			continue
		}
		if !strings.HasPrefix(cgroup.ReadMembership(dir).Memory()+"/", job.Path+"/") {
			return true
		}
	}
	return false
}
