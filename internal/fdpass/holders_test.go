package fdpass

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	checkInterval = 5 * time.Millisecond
	m.Run()
}

// startHolders starts processes that hold the listener of a new address, and never answer.
func startHolders(t *testing.T, count int) (address string, processes []*os.Process) {
	t.Helper()
	address = rand.Text()
	listener, err := Listen(address)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	for range count {
		command := exec.CommandContext(t.Context(), "sleep", "600")
		command.ExtraFiles = []*os.File{listener}
		if err := command.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = command.Wait() })
		processes = append(processes, command.Process)
	}
	return address, processes
}

func stop(t *testing.T, process *os.Process) {
	t.Helper()
	if err := process.Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
}

func TestClientGivesUpOnlyWhenEveryHolderIsStopped(t *testing.T) {
	address, processes := startHolders(t, 2)
	stop(t, processes[0])
	ctx, cancel := context.WithTimeoutCause(t.Context(), 10*stoppedChecks*checkInterval, errors.New("a cause"))
	defer cancel()
	_, _, err := FetchUnlessStopped(ctx, address, 1)
	if want := fmt.Sprintf("waiting for process %d (sleep):", processes[1].Pid); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), want) {
		t.Errorf("with one holder running, got %v; want %q", err, want)
	}

	stop(t, processes[1])
	_, _, err = FetchUnlessStopped(context.Background(), address, 1)
	for _, process := range processes {
		want := fmt.Sprintf("process %d (sleep, stopped)", process.Pid)
		if err == nil || errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), want) {
			t.Errorf("with all stopped, got %v; want %q", err, want)
		}
	}
}
