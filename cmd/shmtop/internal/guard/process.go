package guard

import (
	"errors"
	"os"

	"github.com/onecopy-hpc/onecopy/internal/proctree"
	"github.com/prometheus/procfs"
)

// CheckPIDs returns an error if /proc belongs to another pid namespace, where a signal would reach the wrong process.
func CheckPIDs() error {
	if self, err := procfs.Self(); err != nil || self.PID != os.Getpid() {
		return errors.New("/proc is that of another pid namespace, so no process in it can be stopped from here: mount this namespace's own")
	}
	return nil
}

// process identifies a process uniquely. A later process that reuses the pid has another start time.
type process struct {
	pid     int
	started uint64
}

func (p process) alive() bool {
	stat, err := proctree.Stat(p.pid)
	return err == nil && stat.Starttime == p.started && (stat.State != "Z" || stat.NumThreads > 1)
}

// signal sends a signal to exactly this process. It checks the start time after FindProcess has opened a pidfd, so the
// pid cannot be reused in between. Before Linux 5.3 there are no pidfds, and only the check remains.
func (p process) signal(signal os.Signal) error {
	handle, err := os.FindProcess(p.pid)
	if err != nil {
		return err
	}
	defer func() { _ = handle.Release() }()
	if !p.alive() {
		return os.ErrProcessDone
	}
	return handle.Signal(signal)
}
