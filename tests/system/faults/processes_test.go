//go:build system

package faults

import (
	"os"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/transport/status"
)

// process is a process of the job. It holds a pidfd, so no signal can reach another process that reuses the pid.
type process struct{ *os.Process }

// watch adds a process to those that must end with the job.
func (r *run) watch(pid int) process {
	found, err := os.FindProcess(pid)
	harness.Check(r.t, err)
	r.t.Cleanup(func() {
		_ = found.Kill()
		_ = found.Release()
	})
	r.watched = append(r.watched, process{found})
	return process{found}
}

// parent returns 0 once the process has ended.
func (p process) parent() int {
	proc, err := procfs.NewProc(p.Pid)
	if err != nil {
		return 0
	}
	stat, err := proc.Stat()
	if err != nil || stat.State == "Z" || p.Signal(syscall.Signal(0)) != nil {
		return 0
	}
	return stat.PPID
}

func (p process) running() bool { return p.parent() != 0 }

// agent returns launch's agent on the victim's node.
func (r *run) agent() process {
	pid := r.ranks[r.victim].parent()
	if pid == 0 {
		r.t.Fatalf("rank %d ended before the fault\n%s", r.victim, r.launcher.Stderr())
	}
	return r.watch(pid)
}

func (r *run) signal(p process, signal syscall.Signal) {
	if err := p.Signal(signal); err != nil {
		r.t.Errorf("the fault (%v) missed process %d: %v", signal, p.Pid, err)
	}
}

// await waits for a state. If the job hangs instead, it shows the ranks' status pages and goroutines.
func (r *run) await(what string, reached func() bool) {
	if eventually(*hangTimeout, reached) {
		return
	}
	for rank, p := range r.ranks {
		if p.running() {
			pages, err := status.Read(procfs.DefaultMountPoint, p.Pid)
			r.t.Logf("the node of rank %d: %+v %v", rank, pages, err)
		}
	}
	// All ranks are stopped first, so that none sees another die before it has printed its own stacks.
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGQUIT, syscall.SIGCONT} {
		for _, p := range r.ranks {
			_ = p.Signal(signal)
		}
	}
	eventually(10*time.Second, func() bool { return !r.watched[0].running() })
	output := r.launcher.Stdout()
	r.t.Fatalf("gave up waiting until %s\n%s%s", what, output[max(0, len(output)-8000):], r.launcher.Stderr())
}

func eventually(limit time.Duration, reached func() bool) bool {
	for deadline := time.Now().Add(limit); !reached(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
