package biased

import (
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// The commands of membarrier(2), from Linux 4.14 on.
const (
	privateExpedited         = 1 << 3
	registerPrivateExpedited = 1 << 4
)

func membarrier(command uintptr) bool {
	_, _, errno := unix.Syscall(unix.SYS_MEMBARRIER, command, 0, 0)
	return errno == 0
}

var (
	registration sync.Once
	registered   atomic.Bool
)

// mayBias reports whether a bias could be revoked. The kernel takes some milliseconds to register a process for that, so
// the first call only starts the registration. An old kernel or a seccomp filter refuses it.
func mayBias() bool {
	if !supported {
		return false
	}
	registration.Do(func() {
		go func() { registered.Store(membarrier(registerPrivateExpedited)) }()
	})
	return registered.Load()
}

// barrierInAllThreads returns once every running thread of this process has passed a memory barrier.
func barrierInAllThreads() {
	if membarrier(privateExpedited) {
		return
	}
	// The program has installed a seccomp filter since the registration. Stopping all goroutines, as this call does, is
	// a slower barrier.
	registered.Store(false)
	runtime.ReadMemStats(new(runtime.MemStats))
}
