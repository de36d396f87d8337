package messages

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
)

// forbid makes a system call fail in every thread of this process, as a container's profile may.
func forbid(call uint32) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}

type forbiddenCall struct {
	Call  uint32
	Round int // the first round in which Call is forbidden
}

// pingPongWithoutCMA sends large messages back and forth, and forbids rank 1 one of the system calls of cross-memory attach.
// It reports how many messages came back intact.
var pingPongWithoutCMA = workload.Define("ping-pong-without-cma", func(ctx context.Context, world *comm.Comm, b forbiddenCall) (right int, err error) {
	data := noise(5 * size.MiB)
	for round := 0; round < 20 && err == nil; round++ {
		if round == b.Round && world.Rank() == 1 {
			if err := forbid(b.Call); err != nil {
				return 0, fmt.Errorf("seccomp: %w", err)
			}
		}
		want := data[round:][:40_001+round%2*4*size.MiB]
		got := make([]byte, len(want))
		if world.Rank() == 0 {
			err = comm.Send(ctx, world, want, 1, 0)
		}
		if err == nil {
			_, err = comm.Recv(ctx, world, got, 1-world.Rank(), 0)
		}
		if err == nil && world.Rank() == 1 {
			err = comm.Send(ctx, world, got, 0, 0)
		}
		if bytes.Equal(got, want) {
			right++
		}
	}
	return right, err
})

func TestLargeMessagesArriveWhereCMAIsForbidden(t *testing.T) {
	t.Parallel()
	for _, b := range []forbiddenCall{{unix.SYS_PROCESS_VM_READV, 0}, {unix.SYS_PROCESS_VM_READV, 5}, {unix.SYS_PROCESS_VM_WRITEV, 0}} {
		if right := pingPongWithoutCMA.Run(t, workload.Job{Links: workload.Shm, Ranks: 2}, b); right != 20 {
			t.Errorf("%+v: %d of 20 rounds were right", b, right)
		}
	}
}
