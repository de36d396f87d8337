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

// jobStart returns the start of the oldest slurmstepd in a job's cgroup, if that is before seen. Other processes do not
// show when the job began, since pam_slurm_adopt moves older ones into it.
func jobStart(job cgroup.Group, seen time.Time) time.Time {
	start := seen
	buffer := make(procfile.Buffer, size.KiB)
	for _, group := range job.Subtree() {
		for _, member := range group.PIDs() {
			stat, alive := buffer.ReadStat("/proc/" + strconv.Itoa(member))
			started := procfile.StartTime(stat.Started)
			if alive && stat.Name == "slurmstepd" && started.Before(start) {
				start = started
			}
		}
	}
	return start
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
