package workload

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/rma"
)

// whileStopped runs fn while every thread of a process is stopped.
func whileStopped(pid int, fn func() error) error {
	if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil {
		return err
	}
	AwaitStop(pid)
	return errors.Join(fn(), syscall.Kill(pid, syscall.SIGCONT))
}

// AwaitStop waits until every thread of a process is stopped, which may be some time after a SIGSTOP was sent.
func AwaitStop(pid int) {
	for !isStopped(pid) {
		time.Sleep(time.Millisecond)
	}
}

func isStopped(pid int) bool {
	threads, _ := procfs.AllThreads(pid)
	for _, thread := range threads {
		if stat, err := thread.Stat(); err == nil && stat.State != "T" {
			return false
		}
	}
	return true
}

// TimesOut gives a call a context with the timeout, and returns an error unless the call ends with that context's error.
func TimesOut(ctx context.Context, timeout time.Duration, call func(context.Context) error) error {
	brief, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := call(brief); !errors.Is(err, context.DeadlineExceeded) {
		return errors.Join(errors.New("a call that had to wait did not time out"), err)
	}
	return nil
}

// CompleteBesideAStoppedTarget has rank 0 give up a Complete that rank 1 cannot take, and finish it later.
// It needs a receive budget of 0.
var CompleteBesideAStoppedTarget = Define("complete-beside-a-stopped-target", withWindow(1,
	func(ctx context.Context, world *comm.Comm, w *rma.Window[int64], _ None) (None, error) {
		pid := []int{os.Getpid()}
		if err := comm.Bcast(ctx, world, pid, 1); err != nil {
			return None{}, err
		}
		if world.Rank() == 1 {
			return None{}, errors.Join(w.Post([]int{0}), w.Wait(ctx))
		}
		if err := w.Start(ctx, []int{1}); err != nil {
			return None{}, err
		}
		err := whileStopped(pid[0], func() error { return TimesOut(ctx, 10*time.Millisecond, w.Complete) })
		return None{}, errors.Join(err, w.Complete(ctx))
	}))
