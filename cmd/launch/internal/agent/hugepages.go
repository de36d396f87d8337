package agent

import "golang.org/x/sys/unix"

// WithoutHugePages runs a function that starts the keeper, so that it and the agent get no transparent huge pages.
// Those would take 8 MiB more of the job's memory limit. It reports whether the agent must allow them again for the ranks.
func WithoutHugePages(start func() error) (restore bool, err error) {
	disabled, err := unix.PrctlRetInt(unix.PR_GET_THP_DISABLE, 0, 0, 0, 0)
	if err != nil || disabled != 0 {
		return false, start()
	}
	_ = unix.Prctl(unix.PR_SET_THP_DISABLE, 1, 0, 0, 0) // the keeper inherits this
	defer allowHugePages()
	return true, start()
}

func allowHugePages() { _ = unix.Prctl(unix.PR_SET_THP_DISABLE, 0, 0, 0, 0) }
