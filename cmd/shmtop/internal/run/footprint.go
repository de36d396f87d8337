package run

import (
	"runtime/debug"

	"golang.org/x/sys/unix"
)

// footprint keeps this process small, since it is charged to the job that it measures.
// It is true if transparent huge pages, which would double our few MiB, were turned off for that.
type footprint bool

func shrinkFootprint() footprint {
	debug.SetGCPercent(40)
	disabled, err := unix.PrctlRetInt(unix.PR_GET_THP_DISABLE, 0, 0, 0, 0)
	return err == nil && disabled == 0 && unix.Prctl(unix.PR_SET_THP_DISABLE, 1, 0, 0, 0) == nil
}

// without starts a program with the setting that we began with, since it would inherit ours.
func (f footprint) without(start func()) {
	if f {
		_ = unix.Prctl(unix.PR_SET_THP_DISABLE, 0, 0, 0, 0) // it has worked before
		defer func() { _ = unix.Prctl(unix.PR_SET_THP_DISABLE, 1, 0, 0, 0) }()
	}
	start()
}
